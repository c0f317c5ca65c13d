"""A user's SQL, on a copy of the log that reaches no file but its answer."""

import csv
from datetime import datetime
from pathlib import Path
from typing import Any

import duckdb
import orjson

from ..errors import InputError
from ..store import Store, sql


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that begins so."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value.isoformat(" ") if isinstance(value, datetime) else value


def _json(row: Any) -> bytes:
    try:
        return orjson.dumps(row, default=str, option=orjson.OPT_NAIVE_UTC | orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError:  # an integer of over 64 bits
        return orjson.dumps([str(cell) for cell in row])


def _plain(result: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """With decimals as numbers, and times in UTC."""
    casts = {"decimal": "::DOUBLE", "timestamp with time zone": "::TIMESTAMP"}
    columns = (f"#{number}{casts.get(kind.id, '')}" for number, kind in enumerate(result.types, 1))
    return result.project(", ".join(columns))


def answer(store: Store, query: str, form: str, limit: int | None, file: Path) -> None:
    db = store.db
    db.execute(sql("views"))
    db.execute(sql("changes"))
    db.execute("SET allowed_paths = ?", [[str(file)]])
    db.execute(
        "SET TimeZone = 'UTC'; SET enable_external_access = false; SET lock_configuration = true"
    )
    try:
        statements = db.extract_statements(query)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise InputError("Give one SELECT. The log can only be read.")
        db.execute("BEGIN TRANSACTION READ ONLY")
        result = db.sql(query) if limit is None else db.sql(query).limit(limit)
        if form == "parquet":
            return result.write_parquet(str(file), use_tmp_file=False)
        columns, rows = result.columns, _plain(result).iter_rows()
        if form == "csv":
            with file.open("w", encoding="utf-8-sig", newline="") as text:
                table = csv.writer(text)
                table.writerow(map(_cell, columns))
                return table.writerows(map(_cell, row) for row in rows)
        with file.open("wb") as out:
            out.write(b'{"columns":%s,"rows":[' % orjson.dumps(columns))
            out.writelines(b"," * bool(number) + _json(row) for number, row in enumerate(rows))
            out.write(b"]}")
    except duckdb.Error as error:
        raise InputError(str(error)) from None
    except OSError as error:
        raise InputError(
            f"Cannot keep the answer (up to 1 GiB plus the log's size): {error.strerror}."
        ) from None
