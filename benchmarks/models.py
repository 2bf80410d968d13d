"""What handlers take. It imports nothing of ours, since some peers have their own environments."""

from decimal import Decimal

from pydantic import BaseModel


class Note(BaseModel):
    """A small record."""

    id: int
    note: str


class Line(BaseModel):
    sku: str
    quantity: int
    price: Decimal


class Order(BaseModel):
    id: int
    customer: str
    currency: str
    lines: list[Line]
