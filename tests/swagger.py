"""Check a request that the cloud stand-in recorded against CB-Spider's own Swagger file."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

from jsonschema import Draft4Validator
from missionlog.examples.cloud.standin import Request

SWAGGER = Path(__file__).resolve().parents[2] / "shared/contracts/cb-spider.swagger.json"


@cache
def swagger() -> dict[str, Any]:
    return json.loads(SWAGGER.read_text())


def closed(schema: Any) -> Any:
    """The schema with its references inlined, refusing properties that it does not declare."""
    if isinstance(schema, list):
        return [closed(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return closed(swagger()["definitions"][schema["$ref"].rpartition("/")[2]])
    inlined = {key: closed(value) for key, value in schema.items()}
    return {"additionalProperties": False} | inlined if "properties" in schema else inlined


def problems(request: Request) -> list[str]:
    method, path, query, body = request
    paths = swagger()["paths"]
    # The server takes GET for /controlvm too; Swagger lists only PUT.
    verb = "put" if method == "GET" and path.startswith("/controlvm/") else method.lower()
    fitting = [
        template
        for template in paths
        if verb in paths[template] and re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), path)
    ]
    if not fitting:
        return [f"{method} {path}: no such call"]
    template = min(fitting, key=lambda template: template.count("{"))
    parameters = paths[template][verb].get("parameters", [])
    declared = {p["name"]: p.get("required") for p in parameters if p["in"] == "query"}
    schema = next((closed(p["schema"]) for p in parameters if p["in"] == "body"), None)
    needs_body = any(p["in"] == "body" and p.get("required") for p in parameters)

    if template == "/controlvm/{Name}" and "ConnectionName" in query:
        # The server reads the connection from the query as well as from the body.
        declared["ConnectionName"], needs_body = False, False
    elif schema and (method, path) == ("POST", "/region"):
        # Swagger requires AvailableZoneList, which CB-Spider's own scripts omit.
        schema["required"].remove("AvailableZoneList")
    elif schema and (method, path) == ("POST", "/vm"):
        # Swagger requires ImageType; the server defaults it to PublicImage.
        schema["properties"]["ReqInfo"]["required"].remove("ImageType")

    found = [f"query parameter {name} is not declared" for name in query if name not in declared]
    found += [f"query parameter {n} is missing" for n in declared if declared[n] and n not in query]
    if body is None:
        found += ["the body is missing"] if needs_body else []
    elif schema is None:
        found.append("it takes no body")
    else:
        found += [f"{e.json_path}: {e.message}" for e in Draft4Validator(schema).iter_errors(body)]
    return [f"{method} {path}: {problem}" for problem in found]
