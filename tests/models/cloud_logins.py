"""Made-up credentials for the clouds' SDKs, which then ask no host but the test's own."""

import json
import os
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

AWS_KEY_ID = "AKIAMADEUP0123456789"
GOOGLE_TOKEN = "made-up-google-token"


def sign_in(monkeypatch, server):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", AWS_KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-aws-secret-0123")
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {
        "type": "service_account",
        "project_id": "mine",
        "client_email": "tests@mine.invalid",
        "private_key": key.decode(),
        "token_uri": f"{server.url}/token",
    }
    Path(os.environ["GOOGLE_APPLICATION_CREDENTIALS"]).write_text(json.dumps(account))
    server.pages["/v1/token"] = {"access_token": GOOGLE_TOKEN, "expires_in": 3600}
