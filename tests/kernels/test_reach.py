"""What a function of a C text reaches."""

import pytest

from autotune.backends.reach import reached

HELPERS = "int a(void) { return 1; }\nint b(void) { return 2; }\n"


def helpers(text, given=None, **constants):
    return "".join(name for name in reached(HELPERS + text, "run", constants, given or {}) if name in ("a", "b"))


def body(code):
    return f"int run(int x) {{\n{code}\n}}"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("return a();", "a"),
        ('puts("a() /*"); /* a() */ return b(); // a()', "b"),
        ("if (ON) a(); else b();", "a"),
        ("if (OFF) { a(); } else { b(); }", "b"),
        ("if (OFF) a(); b();", "b"),
        ("if (!OFF && N > 2) a(); else b();", "a"),
        ("if (N == 4 || OFF) a(); else b();", "b"),
        ("if (OFF && x) a(); else b();", "b"),
        ("if (ON && x) a(); else b();", "ab"),
        ("if (OFF && x ? 0 : 1) a(); else b();", "ab"),
        ("if (OFF | x) a(); else b();", "ab"),
        ("if (!OFF + x) a(); else b();", "ab"),
        ("if (LAUNCHED) a(); else b();", "ab"),
        ("if (ON) if (x) a(); else b();", "ab"),
        ("if (ON) for (;;) if (x) a(); else b();", "ab"),
        ("return OFF ? a() : b();", "b"),
        ("return (ON ? a() : 0) + b();", "ab"),
        ("return x + OFF ? a() : b();", "ab"),
        ("#if N == 4\na();\n#elif N == 3\nb();\n#else\na();\n#endif", "b"),
        ("#if OFF\n#if ON\na();\n#else\na();\n#endif\n#endif\nb();", "b"),
        ("#ifdef OFF\na();\n#else\nb();\n#endif", "a"),
        ("#ifndef ABSENT\na();\n#else\nb();\n#endif", "a"),
        ("#if defined(__clang__)\na();\n#else\nb();\n#endif", "ab"),
        ("#ifdef __clang__\n#define M 1\n#endif\n#if M\na();\n#else\nb();\n#endif", "ab"),
        ("#define M 0\n#undef M\n#define M 1\nif (M) a();", "a"),
        ("#define CALL \\\n a()\nreturn CALL;", "a"),
        ("return TAIL;", "b"),
    ],
)
def test_only_what_can_run_is_reached(code, expected):
    assert helpers(body(code), {"ABSENT": None}, ON="1", OFF="0", N="3", LAUNCHED="", TAIL="b()") == expected


@pytest.mark.parametrize(
    "text",
    [
        "int (*table[])(void) = {a};",
        "__attribute__((constructor)) void first(void) { a(); }",
        "void __attribute__((constructor)) first(void) { a(); }",
        "#define NAMED(n) n\nint NAMED(other)(void) { return a(); }",
        "#define FEATURE a\n#include <other.h>",
        "int unbalanced(void) {\n#ifdef __clang__\n{\n#else\n{\n#endif\na(); } }",
    ],
)
def test_what_has_no_plain_name_counts(text):
    assert helpers(f"{text}\n{body('')}") == "a"


def test_a_pasted_name_is_reached():
    text = "int load_wide(void) { return a(); }\nint load_thin(void) { return b(); }\n#define LOAD(k) load_##k()\n"
    assert helpers(text + body("return LOAD(wide);")) == "a"


def test_spacing_order_and_unused_constants_do_not_count():
    first = reached(
        "#define M(x) (x+N)\ntypedef int t;\nt f(t x){return M(x);}\n" + body("f(x);"), "run", {"N": "7"}, {}
    )
    text = body(" f( x ) ;") + "typedef long u; t f(t x)\n{\n\treturn M(x);\n} typedef int t;\n# define M(x) (x + N)"
    assert reached(text, "run", {"N": "7", "UNUSED": "1"}, {}) == first != reached(text, "run", {"N": "8"}, {})


def test_an_undecided_condition_counts():
    texts = [f"#if __GNUC__ > {n}\n#define M 1\n#endif\n{body('return M;')}" for n in (8, 9)]
    assert reached(texts[0], "run", {}, {}) != reached(texts[1], "run", {}, {})
