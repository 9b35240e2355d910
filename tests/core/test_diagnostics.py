import msgspec
import numpy as np

from rocwise.core.diagnostics import Diagnostic, create_note, create_warning, sort_diagnostics


def test_stored_field_names_are_fixed():
    stored = b'{"code":"target_leakage","severity":"warning","parameters":{"columns":["x1"]}}'
    assert msgspec.json.encode(create_warning("target_leakage", columns=["x1"])) == stored
    assert msgspec.json.encode(create_note("unused")) == b'{"code":"unused","severity":"note"}'


def test_numpy_parameters_equal_their_stored_copy():
    diagnostic = create_note("example", count=np.int64(3), classes=("a",), values=np.array([0.5]))
    assert diagnostic.parameters == {"count": 3, "classes": ["a"], "values": [0.5]}
    assert msgspec.json.decode(msgspec.json.encode(diagnostic), type=Diagnostic) == diagnostic


def test_identity_ignores_numbers_and_parameter_order():
    identity = create_warning("example", column="x", unit="row", count=1).identity
    assert create_warning("example", count=2.5, unit="row", column="x").identity == identity
    assert create_warning("example", column="y", unit="row", count=1).identity != identity
    assert create_warning("other", column="x", unit="row", count=1).identity != identity


def test_sort_diagnostics_is_stable_drops_duplicates_and_puts_warnings_first():
    notes = create_note("z", count=1), create_note("a"), create_note("z", count=2)
    warnings = create_warning("y"), create_warning("b")
    diagnostics = notes[0], warnings[0], notes[1], notes[0], warnings[1], notes[2], warnings[0]
    assert sort_diagnostics(diagnostics) == (*warnings, *notes)
