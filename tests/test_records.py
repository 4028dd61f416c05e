"""Classes from outside the library in archives."""

import sys
from dataclasses import dataclass

import pytest

import surrogate_uq as suq
from surrogate_uq.records import RECORDS


def define(name):
    @suq.record(name)
    @dataclass(frozen=True)
    class Beam:
        spans: int

    return Beam


@pytest.mark.parametrize("name", ["exact_gp", "dict", "beam"])
def test_names_without_a_prefix_are_the_librarys(name):
    with pytest.raises(ValueError, match=rf"reserved .* 'mylab\.{name}'"):
        define(name)


def test_the_name_cannot_be_left_out():
    with pytest.raises(TypeError, match="takes a name"):
        suq.record(define("tests.beam"))


def test_a_name_is_refused_to_a_second_class_but_not_to_a_new_definition(tmp_path):
    first, second = define("tests.beam"), define("tests.beam")
    with pytest.raises(ValueError, match=r"belongs to .*Beam"):
        suq.record("tests.beam")(type("Plate", (), {}))
    suq.save([first(1), second(2)], tmp_path / "beams.h5")
    assert suq.load(tmp_path / "beams.h5") == [second(1), second(2)]


def test_loading_imports_nothing_that_the_file_names(tmp_path, monkeypatch):
    (tmp_path / "beams.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    suq.save(define("beams.Beam")(3), tmp_path / "beam.h5")
    del RECORDS["beams.Beam"]
    with pytest.raises(suq.ArchiveError, match=r"'beams\.Beam'.* import the module"):
        suq.load(tmp_path / "beam.h5")
    assert "beams" not in sys.modules
    assert define("beams.Beam")(3) == suq.load(tmp_path / "beam.h5")


def test_what_is_not_a_record_is_refused_with_the_remedy(tmp_path):
    class Mine(suq.ExactGP):
        pass

    with pytest.raises(suq.ArchiveError, match=r"marked with surrogate_uq\.record"):
        suq.save(Mine(), tmp_path / "mine.h5")
    with pytest.raises(suq.ArchiveError, match="must be a dataclass or a model"):
        suq.save(suq.record("tests.plain")(type("Plain", (), {}))(), tmp_path / "plain.h5")
