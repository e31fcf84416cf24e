"""A generated schema's references are written out."""

from pydantic import BaseModel, Json

from mcpdial.schemas.inlining import inline


def test_no_reference_is_left_in_the_schema_of_json_text():
    class Point(BaseModel):
        x: int

    class Outer(BaseModel):
        point: Json[Point]

    written = inline(Outer.model_json_schema(), closes=False)
    assert written["properties"]["point"]["contentSchema"] == Point.model_json_schema()
