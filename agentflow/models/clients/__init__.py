"""The clients, one for each library. Importing any of these modules is slow."""
