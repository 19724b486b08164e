import pytest
from hypothesis import given
from hypothesis import strategies as st

from edged.errors import ModelError
from edged.settings.plain import decode
from edged.vision.labels import align, parse_labels

NAMES = st.lists(
    st.from_regex(r"[a-zé猫][a-z0-9é猫 ,:'-]{0,12}[a-z]", fullmatch=True), min_size=1, unique=True
)
FORMS = ["{name}", " {name}\t", "{i} {name}", "{i}: {name}", "{i}:{name}", "{i},{name}", "{i}\t{name}"]
THOUSAND = tuple(f"class {index}" for index in range(1000))


@given(
    names=NAMES,
    form=st.sampled_from([*FORMS, "{i:03}  {name}", "n{i:08} {name}", "{i} n{i:08} {name}"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    blanks=st.integers(0, 3),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_every_form_gives_the_same_labels(names, form, newline, blanks, encoding):
    text = newline.join(form.format(i=i, name=name) for i, name in enumerate(names)) + newline * blanks
    assert parse_labels(decode(text.encode(encoding))) == tuple(names)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("", ()),
        ("0 cat\n3 dog\n1 owl", ("cat", "owl", "", "dog")),
        ("1 cat\n\n2 dog", ("", "cat", "dog")),
        ("???\ncat\n\ndog\n???", ("", "cat", "", "dog", "")),
        ("0\n1\n2", ("0", "1", "2")),
        ("0 7\n1 9", ("7", "9")),
        ("0 crane\n1 crane\n2 owl", ("crane", "crane", "owl")),
        ("n01440764\nn01443537", ("n01440764", "n01443537")),
        ("10 euro\n20 euro", ("10 euro", "20 euro")),
        ("1 euro\n2 euro", ("1 euro", "2 euro")),
        ("1 star\n2 stars\n3 stars\n4 stars", ("1 star", "2 stars", "3 stars", "4 stars")),
        ("0 cat\n999999999 dog", ("0 cat", "999999999 dog")),
    ],
)
def test_gaps_and_numbers(text, labels):
    assert parse_labels(text) == labels


@pytest.mark.parametrize("first", ["background", "__background__", "Background", "dummy", ""])
def test_a_background_label_too_many_is_dropped(first):
    assert align((first, *THOUSAND), 1000) == THOUSAND
    assert align((first, *THOUSAND), 1001) == (first, *THOUSAND)


def test_imagenet_gets_its_background_class():
    assert align(THOUSAND, 1001) == ("background", *THOUSAND)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (("cat", "dog"), 3),
        (("cat", "dog", "owl"), 2),
        (THOUSAND, 1002),
        (("background", *THOUSAND[1:]), 1001),
    ],
    ids=["short", "long", "two short", "background twice"],
)
def test_other_differences_are_refused_with_both_counts(labels, classes):
    with pytest.raises(ModelError, match=f"{classes:,} classes but {len(labels):,} labels"):
        align(labels, classes)
