import json
from types import SimpleNamespace

import pytest

from tests.exchange.entries import entry
from tunesmith.errors import TunesmithError
from tunesmith.handwritten.starts import starts_for
from tunesmith.storage.database import Database


def starts(db, axes, name="moe"):
    site = SimpleNamespace(name=name, key={"E": 8, "N": 512}, sizes={"M": 60})
    return list(starts_for(Database(db), site, axes))


def test_entries_are_stored_once_and_offered_nearest_first_to_kernels_that_fit(
    command, db, tmp_path
):
    (folder := tmp_path / "configs/triton_3_6_0").mkdir(parents=True)
    near = {"triton_version": "3.4.0", "1": entry(16), "64": entry(64, USE_TMA=True), "2": {}}
    (folder / "E=8,N=512,device_name=A.json").write_text(json.dumps(near), encoding="utf-8-sig")
    (folder / "E=16,N=256,device_name=A.json").write_text(json.dumps({"60": entry(32)}))
    first = command("import", tmp_path)
    assert (first["added"], command("import", tmp_path)["added"]) == (3, 0)
    assert "left out 1 token count" in first["notes"][0]
    assert starts(db, entry()) == [entry(64), entry(32), entry(16)]
    assert starts(db, ["BLOCK", "num_warps"]) == []
    command("import", "--kernel", "named", folder)
    assert starts(db, ["BLOCK_SIZE_M"], "named")[0] == {"BLOCK_SIZE_M": 64}


BAD = {
    "not valid JSON": '{"1": {},}',
    "while decoding a JSON array": "[" * 100_000,
    "must be an object": "[]",
    "'small' is not a token count": '{"small": {}}',
    "'1' twice": '{"1": {}, "1": {}}',
    "count 1 twice": '{"1": {}, "01": {}}',
    "is not an object": '{"1": 16}',
    'BLOCK_SIZE_M is "16"': json.dumps({"1": entry("16")}),
    "BLOCK_SIZE_M is -16": json.dumps({"1": entry(-16)}),
    "limit of 1024 entries": json.dumps({n: {} for n in range(1025)}),
    "limit of 1 MiB": " " * (1 << 20) + "{}",
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_is_named_and_nothing_is_stored(command, db, tmp_path, message):
    (good := tmp_path / "good.json").write_text(json.dumps({"1": entry()}))
    (bad := tmp_path / "bad.json").write_text(BAD[message])
    with pytest.raises(TunesmithError, match=f"bad.json.*{message}"):
        command("import", good, bad)
    assert not db.exists()
