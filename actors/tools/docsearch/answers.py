"""What the tools answer."""

from pydantic import BaseModel


class Hit(BaseModel):
    file: str
    place: str
    heading: str
    score: float
    text: str


class Found(BaseModel):
    hits: list[Hit]
    note: str | None  # why the search did less than the settings ask, or may have missed text


class Stats(BaseModel):
    files: int
    files_by_type: dict[str, int]
    chunks: int
    embedded: int
    ranking: str
    model: str | None
    unreadable_files: int
    unreadable: dict[str, str]  # the first of them, each with its cause
    partly_read_files: int
    partly_read: dict[str, str]  # the first of them, each with what is missing
    encodings: dict[str, str]  # of the first text files that are not UTF-8
    ignored_by_type: dict[str, int]
