from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpdial._wire.templates import UriTemplate, could_match


@pytest.mark.parametrize(
    ("template", "uri", "values"),
    [
        ("", "", {}),
        ("x://fixed", "x://fixed", {}),
        ("x://{a}/{b}", "x://1%20%2B/me@h:2", {"a": "1 +", "b": "me@h:2"}),
        ("x://{a}", "x://100%2525", {"a": "100%25"}),
        ("x://{a,b}", "x://1%2C2,3", {"a": "1,2", "b": "3"}),
        ("x://{a,b}", "x://1", {"a": "1"}),
        ("x://{a*}", "x://1,2%2C3", {"a": ["1", "2,3"]}),
        ("x://{user-id}/{a.b}", "x://1/2", {"user-id": "1", "a.b": "2"}),
        ("x://{+folder}/{name}", "x://a/b/c..d", {"folder": "a/b", "name": "c..d"}),
        ("x://{+path}.json{?v}", "x://a.json/b.json?v=2", {"path": "a.json/b", "v": "2"}),
        ("file://{+path}", "file:///srv/a", {"path": "/srv/a"}),
        ("x://a{#b,c}", "x://a#1/2,3", {"b": "1/2", "c": "3"}),
        ("x://{name}{.kind}", "x://a.txt", {"name": "a", "kind": "txt"}),
        ("x://a{.kinds*}", "x://a.tar.gz", {"kinds": ["tar", "gz"]}),
        ("x://a{/b,c}/end", "x://a/1/end", {"b": "1"}),
        ("x://a{/parts*}{/last}", "x://a/1/2/3", {"parts": ["1", "2"], "last": "3"}),
        ("x://a{;b,c}/d", "x://a;b=1;c/d", {"b": "1", "c": ""}),
        ("x://a{?b,c}{&d}", "x://a?d=1%262&b=u/v%2Fw", {"b": "u/v/w", "d": "1&2"}),
        ("x://a?b={b}&c={c}", "x://a?b=u%2Fv&c=v%2Fw", {"b": "u/v", "c": "v/w"}),
        ("x://a{?b}", "x://a", {}),
        ("x://a?v=1{&b}{#c}", "x://a?v=1&b=#z", {"b": "", "c": "z"}),
        ("x://a{?tag*}", "x://a?tag=1&tag=2", {"tag": ["1", "2"]}),
        ("x://a{?n,rest*}", "x://a?p=1&n=2&q=3", {"n": "2", "rest": {"p": "1", "q": "3"}}),
        ("x://{id:2}/{id}", "x://%C3%A9b/ébc", {"id": "ébc"}),
        ("x://{a:2}{b}", "x://1234", {"a": "12", "b": "34"}),
        ("x://{a:2}{b:2}{+c}", "x://12345/6", {"a": "12", "b": "34", "c": "5/6"}),
        ("x://{a:3}{b:3}{c:3}", "x://1234", {"a": "12", "b": "3", "c": "4"}),
        ("x://café menu/{a}", "x://caf%c3%A9%20menu/1", {"a": "1"}),
        ("x://caf%C3%A9%20menu/{a}", "x://café menu/1", {"a": "1"}),
        ("x://100%/{a}", "x://100%25/1", {"a": "1"}),
    ],
)
def test_values_are_read_back(template, uri, values):
    assert UriTemplate(template).match(uri) == values
    assert could_match(template, uri)


@pytest.mark.parametrize(
    ("template", "uri"),
    [
        ("x://{a}", "x://"),
        ("x://{a}", "y://1"),
        ("x://{a}", "x://1/2"),
        ("x://{a}", "x://1?b=2"),
        ("x://{a}", "x://%FF"),
        ("x://{a}", "x://\ud83a"),
        ("x://{a}20", "x://1%20"),
        ("x://{a}/b", "x://1%2Fb"),
        ("x://{a:2}", "x://123"),
        ("x://{a:2}/{a}", "x://12/345"),
        ("x://a{#b,c}", "x://a,1"),
        ("x://a{/b}", "x://a/1/2"),
        ("x://a{?b}", "x://a?c=1"),
        ("x://a{?b}", "x://a?b=1&b=2"),
        ("x://a{?b:1}", "x://a?b=12"),
    ],
)
def test_what_does_not_fit(template, uri):
    assert UriTemplate(template).match(uri) is None


@pytest.mark.parametrize("template", ["x://d/{a}", "x://d/{+a}", "x://d{/a*}", "x://d/{a*}", "file:///{+a}"])
@pytest.mark.parametrize(
    "value", ["..", "%2e%2E", "..%2Fb", "a/../b", "a%2fb", "%2F", "a%00", "a\0", "..%5Cb", "a\\b", "/etc", "C:/b"]
)
def test_no_value_leads_out_of_a_folder(template, value):
    start = "file:///" if template.startswith("file") else "x://d/"
    assert UriTemplate(template).match(start + "b")
    assert UriTemplate(template).match(start + value) is None


@pytest.mark.parametrize("query", ["a=..%2Fb", "a=%2Fetc", "a=%00", "a=b%5C..", "..%2Fb=1"])
def test_nor_does_one_in_the_query(query):
    assert UriTemplate("x://d{?a,rest*}").match(f"x://d?{query}") is None


@pytest.mark.parametrize("template", ["{a", "a}", "{{a}}", "{}", "{?}", "{a,}", "{=a}", "{a b}", "{a:0}", "{a:1*}"])
def test_a_malformed_template_is_refused_with_the_cause(template):
    with pytest.raises(ValueError, match=r"with no partner|where a variable belongs"):
        UriTemplate(template)


def test_variables_are_listed_once_and_in_order():
    assert UriTemplate("x://{b:1}/{b}{/a*}{?c}{&d}").variables == ("b", "a", "c", "d")


def test_the_lenient_question_takes_any_text_for_a_variable():
    assert could_match("file:///{path}", "file:///a/../b")
    assert could_match("file:///{path:path}.md", "file:///a/b.md")
    assert not could_match("file:///{path}.md", "file:///a.md.txt")
    assert not could_match("x://a{b}a", "x://a")
    assert not could_match("x://a", "x://ab")


def test_a_uri_that_a_backtracking_matcher_would_never_finish():
    template = "x://" + "-".join(f"{{a{n}}}" for n in range(12)) + "/end"
    uri = "x://" + "-" * 20_000
    assert UriTemplate(template).match(uri + "?/end") is None
    assert UriTemplate(template).match(uri + "/end")


WORDS = st.text(st.characters(codec="utf-8", exclude_characters="/\\\0."), min_size=1, max_size=5)
# How each operator starts and joins, from the table in the RFC's appendix.
FORMS = {"": ",", "+": ",", "#": "#,", ".": "..", "/": "//", ";": ";;", "?": "?&", "&": "&&"}
EXPRESSIONS = st.tuples(st.sampled_from(list(FORMS)), st.lists(WORDS, min_size=1, max_size=3), st.booleans())


@given(st.lists(EXPRESSIONS, max_size=4), st.booleans())
def test_what_is_expanded_is_matched_again(expressions, is_escaped):
    template, uri, values = "x:", "x:", {}
    for number, (operator, words, is_exploded) in enumerate(expressions):
        names = [f"v{number}_{0 if is_exploded else n}" for n in range(len(words))]
        values |= {names[0]: words} if is_exploded else dict(zip(names, words, strict=True))
        template += f"{{{operator}{names[0] + '*' if is_exploded else ','.join(names)}}}/é "
        items = [quote(word, safe="") for word in words]
        if operator in (";", "?", "&"):
            items = [f"{name}={item}" for name, item in zip(names, items, strict=True)]
        uri += FORMS[operator][:-1] + FORMS[operator][-1].join(items) + ("/%C3%A9%20" if is_escaped else "/é ")
    assert UriTemplate(template).match(uri) == values
    assert could_match(template, uri)


def joined(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=6).map("".join)


@given(
    joined("{a}", "{+b}", "{/c*}", "{.d,e:1}", "{?f,g*}", "{;h}", "{#i,j}", "/", "a"),
    joined("a", "/", ".", "..", "%2E", "%2F", "%00", "%", "?", "f=", ";h=", "#", ","),
)
def test_any_match_is_safe_and_passes_the_lenient_question_too(template, uri):
    if (values := UriTemplate(template).match(uri)) is not None:
        assert could_match(template, uri)
        for value in values.values():
            items = [value] if isinstance(value, str) else [*value, *(value.values() if type(value) is dict else ())]
            assert not any("\0" in item or item.startswith("/") or ".." in item.split("/") for item in items)
