import os

import pytest

from agentflow.git.repomap import repository_map
from agentflow.git.repository import Repository
from agentflow.settings.paths import locate
from tests.support.repos import commit_files, git, make_repo

LANGUAGES = {
    "python": (
        {
            "src/shop/__init__.py": "",
            "src/shop/yaml.py": "",
            "src/shop/db.py": "",
            "src/shop/api/tax.py": "",
            "src/shop/api/order.py": """import yaml, shop.db as db
from . import tax
from .. import (VERSION,  # a, comment
)
@dataclass
class Order:
    def __init__(self): ...
    @property
    def total(self):
        def inner(): ...
async def parse(): ...
def _private(): ...
""",
        },
        "Order(total), parse | imports src/shop/db.py, ./tax.py, src/shop/__init__.py",
    ),
    "javascript": (
        {
            "lib/db/index.js": "",
            "lib/express.js": "",
            "lib/order.js": """const db = require("./db"), express = require("express");
class Order { total() {} }
function* parse() {}
const send = async () => {};
const local = 1;
""",
        },
        "Order(total), parse, send | imports ./db/index.js",
    ),
    "typescript": (
        {
            "src/db.ts": "",
            "src/ui/tax.tsx": "",
            "packages/cart/src/index.ts": "",
            "src/order.ts": """import type { Db } from "./db.js";
export * from "@/ui/tax";
import { Cart } from "@shop/cart";
import { get } from "@stranger/db";
export interface Priced { total(): number }
export type Id = string;
export abstract class Order { add(): void {} }
export enum State { Open }
export const LIMIT = 1;
""",
        },
        "Priced(total), Id, Order(add), State, LIMIT"
        " | imports ./db.ts, ./ui/tax.tsx, packages/cart/src/index.ts",
    ),
    "tsx": ({"Order.tsx": "export default function Order() { return <p>a</p> }"}, "Order"),
    "go": (
        {
            "internal/db/conn.go": "package db",
            "order.go": """package shop
import ("fmt"; "example.com/shop/internal/db")
type Order[T any] struct{}
func (o *Order[T]) Total() int { return 0 }
func Parse() {}
""",
        },
        "Order(Total), Parse | imports internal/db/",
    ),
    "rust": (
        {
            "src/db/mod.rs": "",
            "src/tax.rs": "",
            "src/order/line.rs": "",
            "src/order.rs": """use std::fmt;
use crate::{db::Pool, tax};
pub mod line;
pub struct Order { id: u8 }
impl<T> Order<T> { pub fn total(&self) {} }
pub trait Priced { fn price(&self); }
pub enum State { Open }
pub fn parse() {}
""",
        },
        "Order(total), Priced(price), State, parse"
        " | imports ./db/mod.rs, ./tax.rs, ./order/line.rs",
    ),
    "java": (
        {
            "src/main/java/shop/db/Pool.java": "",
            "src/main/java/shop/Order.java": """package shop;
import java.util.List;
import static shop.db.Pool.open;
public class Order { int id; public int total() { return 0; } }
""",
        },
        "Order(total) | imports ./db/Pool.java",
    ),
    "c": (
        {
            "include/db.h": "",
            "src/order.c": """#include <stdio.h>
#include "db.h"
typedef struct { int id; } Order;
struct line { int n; };
int count;
char *parse(const char *text) { return 0; }
""",
        },
        "Order, line, parse | imports include/db.h",
    ),
    "c++": (
        {
            "db.hpp": "",
            "order.h": """#ifndef ORDER_H
#include "db.hpp"
namespace shop {
template <class T> class Order { int id; public: int total() const; void add() {} };
int *parse();
}
#endif
""",
        },
        "Order(total, add), parse | imports db.hpp",
    ),
    "c#": (
        {"Order.cs": "namespace Shop { public class Order { public int Total() => 0; } }"},
        "Order(Total)",
    ),
    "ruby": (
        {
            "lib/shop/db.rb": "",
            "lib/shop/tax.rb": "",
            "lib/shop/order.rb": """require "shop/db"
require_relative "tax"
module Shop
  class Order
    def paid?; end
    def self.parse; end
  end
end
""",
        },
        "Order(paid?, parse) | imports ./db.rb, ./tax.rb",
    ),
}


def map_of(folder, goal="", max_tokens=2000):
    repo = Repository.open(locate(folder, os.environ), os.environ)
    return repository_map(repo, repo.head(), goal, max_tokens)


@pytest.mark.parametrize("language", LANGUAGES)
def test_symbols_and_imports(repo, language):
    files, expected = LANGUAGES[language]
    commit_files(repo, files)
    assert f"{list(files)[-1]}: {expected}" in map_of(repo).splitlines()


@pytest.fixture
def large(repo):
    files = {f"pkg{n % 5}/part{n}.py": f"import hub.base\ndef step{n}(): ..." for n in range(300)}
    files |= {
        "hub/base.py": "class Base: ...",
        "z/invoices.py": "import z.rounding",
        "z/rounding.py": "",
        "z/misc.py": "def send_refund(): ...",
    }
    commit_files(repo, files)
    return repo


def test_what_matters_to_the_goal_is_kept_and_the_rest_summarised(large):
    lines = map_of(large, "Mend the invoice and refunds", 150).splitlines()
    assert lines[0] == "305 files. Largest folders:"
    assert {
        "pkg0/ 60 .py",
        "README.md",
        "hub/base.py: Base | imported by 300",
        "z/invoices.py: imports ./rounding.py",
        "z/misc.py: send_refund",
        "z/rounding.py: imported by 1",
    } <= set(lines)
    assert "z/misc.py" not in map_of(large, "Mend the invoice", 150)


def test_the_manifest_and_the_changelog_come_first_and_pictures_last(large):
    commit_files(large, {"CHANGES.rst": "", "pyproject.toml": "", "art/invoice.svg": ""})
    for tokens in (150, 30_000):
        lines = map_of(large, "Mend the invoice", tokens).splitlines()
        files = [line.partition(":")[0] for line in lines if "." in line.partition(" ")[0]]
        assert files[:4] == ["CHANGES.rst", "README.md", "pyproject.toml", "z/invoices.py"]
    assert files[-1] == "art/invoice.svg"


def test_the_budget_holds(large):
    for max_tokens in (0, 5, 30, 400, 3000):
        assert len(map_of(large, "step", max_tokens)) <= 3 * max_tokens


def test_a_name_in_the_goal_is_found_in_a_repository_too_large_to_outline(repo):
    files = {f"a/f{n}.py": f"# {'x' * 1000}\n" * 100 for n in range(130)}
    commit_files(repo, {**files, "z/y/x.py": "def send_refund(): ...\n" + "#" * 120_000})
    assert "z/y/x.py: send_refund" not in map_of(repo, "Mend it")
    assert "z/y/x.py: send_refund" in map_of(repo, "Mend send_refund")


def test_a_known_blob_is_not_parsed_again_and_a_broken_cache_is_harmless(repo):
    commit_files(repo, {"a.py": "def first(): ...", "b.py": "def second(): ..."})
    map_of(repo)
    [cache] = locate(repo, os.environ).cache.rglob("*.json")
    cache.write_text(cache.read_text().replace("first", "cached"))
    git(repo, "mv", "a.py", "c.py")
    commit_files(repo, {"b.py": "def third(): ..."})
    assert map_of(repo) == "README.md\nb.py: third\nc.py: cached"
    assert "second" not in cache.read_text()
    cache.write_text('{"cut')
    assert map_of(repo) == "README.md\nb.py: third\nc.py: first"


def test_odd_files(tmp_path):
    folder = make_repo(tmp_path / "odd")
    assert map_of(folder) == "The repository has no files."
    (folder / "link.py").symlink_to("def leaked(): pass")
    commit_files(
        folder,
        {
            "a\nb.py": b"\xef\xbb\xbfdef ok(): ...\r\n# caf\xe9\r\n",
            "comments.py": "def early(): ...\n" + "#\n" * 140_000 + "def late(): ...",
            "deep.js": "[" * 50_000,
            "node_modules/p/i.js": "function dependency() {}",
        },
    )
    assert map_of(folder) == "a?b.py: ok\ncomments.py: early\ndeep.js\nlink.py"
