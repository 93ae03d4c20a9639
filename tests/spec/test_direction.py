import pytest

from jaxbench.spec.direction import says_higher


@pytest.mark.parametrize(
    ("name", "is_higher"),
    [
        ("eval/accuracy", True),
        ("loss_at_top1", False),
        ("steps_to_target_acc", False),
        ("acc_drop", None),
        ("1-acc", None),
        ("error_reduction", None),
        ("score", None),
    ],
)
def test_a_name_tells_the_direction_only_if_it_is_plain(name, is_higher):
    assert says_higher(name) is is_higher
