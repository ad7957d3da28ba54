"""Applies the files in db/, in the order of their names."""

from pathlib import Path

from shop.database import connect

if __name__ == "__main__":
    with connect() as database:
        for file in sorted((Path(__file__).parent.parent / "db").glob("*.sql")):
            database.run(file.read_text())
