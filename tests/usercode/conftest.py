import sys

import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes source files below a new working directory, and forgets their modules afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    before = dict(sys.modules)

    def write(files):
        for name, source in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(source, encoding="utf-8")

    yield write
    for name, module in list(sys.modules.items()):
        attributes = getattr(module, "__dict__", {})
        places = [
            attributes.get("__file__"),
            *(getattr(attributes.get("__spec__"), "submodule_search_locations", None) or ()),
        ]
        if name not in before and any(str(tmp_path) in str(place) for place in places):
            del sys.modules[name]
