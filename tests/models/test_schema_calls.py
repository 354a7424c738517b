import json

from pydantic import BaseModel
from support import put

from remit import Workspace


class Parcel(BaseModel):
    weight: int


def post(parcel: Parcel) -> str:
    """Post a parcel."""
    return f"{parcel.weight} kg"


async def test_a_tools_references_are_kept_out_of_the_schema_and_still_hold_its_arguments(root, serve):
    steps = [
        ("post", {"parcel": {"weight": "heavy"}}),
        ("post", {"parcel": {"weight": 2}}),
        ("answer", {"text": "Sent."}),
    ]
    server = serve(*(json.dumps({"tool": name, "arguments": given}) for name, given in steps))
    put(root, {"remit.toml": '[models.served]\ntool_calls = "schema"\n'})

    run = await Workspace(root, model="served", tools=[post]).run("Post it.")

    assert [each.result.outcome for each in run.call_states] == ["error", "ok"]
    assert "response_format" in (sent := str(server.requests[0])) and "$ref" not in sent
