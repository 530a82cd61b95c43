//! Templates render as they do under Gramine's Jinja2.

use sedge_manifest::{Define, Manifest, Source};

fn render(template: &str, defines: &[&str]) -> Result<String, String> {
    let defines: Vec<Define> = defines.iter().map(|define| define.parse().unwrap()).collect();
    match Source::new("t", template).render(&defines) {
        Ok(rendered) => Ok(rendered.text().into()),
        Err(errors) => Err(errors.iter().map(|error| format!("{error}\n")).collect()),
    }
}

#[test]
fn expressions_give_what_python_gives() {
    for (template, expected) in [
        ("{{ a }} {{ flag }}\n", "<x>=y True\n"),
        ("{{ 'on' if env.get('SEDGE_UNSET', '0') == '1' else 'off' }}", "off"),
        (
            "{{ env.CARGO_PKG_NAME }} {{ env['CARGO_PKG_NAME'].upper() }}",
            "sedge-manifest SEDGE-MANIFEST",
        ),
        ("{% if n | int > 3 -%}\n big {%- endif %}", "big"),
        ("[{{ 'a' if n == '0' }}]", "[]"),
        ("{{ missing | default('d') }} {{ missing is defined }}", "d False"),
        ("{{ python.distlib / 'a/b' / n }}", "/usr/lib/python3/dist-packages/a/b/8"),
        ("{{ (python.distlib.parent / ('x' ~ n)).name }}", "x8"),
        ("{% set p = python.distlib\n/\n'..' %}{{ p.parts | length }}", "6"),
        ("{{ n | int / 2 }} {{ 1 + (n | int) / (4 / 2) * 3 }} {{ 6 / 4 }}", "4.0 13.0 1.5"),
        ("{% macro m(p) %}{{ p / 'x' }}{% endmacro %}{{ m(python.distlib.parents[3]) }}", "/x"),
        (
            "{{ python.distlib.parents[2].is_dir() }} {{ python.distlib | replace('/', '') }}",
            "True usrlibpython3dist-packages",
        ),
        (
            "{{ ldd('/bin/sh', '/bin/sh') | select('in', ldd('/bin/sh')) | list == ldd('/bin/sh') }}",
            "True",
        ),
        ("{% for l in ldd('/bin/sh') if l.endswith('/libc.so.6') %}libc{% endfor %}", "libc"),
    ] {
        let rendered = render(template, &["a=<x>=y", "flag", "n=8"]);
        assert_eq!(rendered.as_deref(), Ok(expected), "{template}");
    }
}

/// Each expected text is what Jinja2 3.1 renders.
#[test]
fn pythons_operators_and_methods_are_there() {
    for (template, expected) in [
        (
            "{{ '%s-%d' % ('a', 3) }} {{ '%5.2f|%-2s|%04x|%%' % (3.14159, 'a', 255) }}",
            "a-3  3.14|a |00ff|%",
        ),
        (
            "{{ '%(a)s' % {'a': 'x'} }} {{ '%s' % [1, 'a'] }} {{ '%r %dM' % (n, n|int / 3) }}",
            "x [1, 'a'] '8' 2M",
        ),
        (
            "{{ -7 % (n|int) }} {{ n|int / 2 % 3 }} {{ 7 % 4 / (n|int) }} {{ 'a%s' % n ~ 'c' }}",
            "1 1.0 0.375 a8c",
        ),
        (
            "{% set l = [] %}{% for i in range(3) %}{% set _ = l.append(i) %}{% endfor %}{{ l }} {{ l[-1] }} {{ l[1:] + [5] }}",
            "[0, 1, 2] 2 [1, 2, 5]",
        ),
        (
            "{% set l = 'a:b'.split(':') %}{{ l.append('c') }} {{ l.extend(['d']) or l.insert(0, 'z') or l.pop() }} {{ l.remove('b') or l }}",
            "None d ['z', 'a', 'c']",
        ),
        (
            "{% set s = namespace(a=[2]) %}{% set s.b = s.a.append(1) %}{{ s.a.sort() or s.a }}",
            "[1, 2]",
        ),
        (
            "{% set a = [1] %}{% set b, c = a, 0 -%} {{ b.append(2) or a }}{{ 1 if 1 in[1] else[2] }}",
            "[1, 2]1",
        ),
        (
            "{% set d = {'a': []} %}{{ d.update({'b': 1}, c=2) or d.a.append(d.pop('b')) or d }}",
            "{'a': [1], 'c': 2}",
        ),
        (
            "{{ 'a/b/c'.rsplit('/', 1) }} {{ ' a b  c '.rsplit(maxsplit=1) }} {{ ' a b '.split() }}",
            "['a/b', 'c'] [' a b', 'c'] ['a', 'b']",
        ),
        (
            "{{ 'a=b=c'.partition('=') }} {{ 'a'.rpartition('=') }}",
            "('a', '=', 'b=c') ('', '', 'a')",
        ),
        (
            "{{ 'abc'.removeprefix('a').removesuffix('c').removeprefix('x') }} {{ '-7'.zfill(4) }}",
            "b -007",
        ),
        (
            "{{ 'a b/é~+'|urlencode }} {{ {'a b': 'c/d', 'e': 1}|urlencode }}",
            "a%20b/%C3%A9~%2B a+b=c%2Fd&e=1",
        ),
        (
            "{{ ['4G', '', ' 8 ', '1_0', '3.9', 'nan']|map('int')|list }} {{ 'x'|int(5) }} {{ 'x'|float }}",
            "[0, 0, 8, 10, 3, 0] 5 0.0",
        ),
    ] {
        assert_eq!(render(template, &["n=8"]).as_deref(), Ok(expected), "{template}");
    }
    for (template, cause) in [
        ("{{ '%s' % (1, 2) }}", "takes 1 of the 2"),
        ("{{ n|int % 0 }}", "n|int % 0"),
        ("{{ threads|int }}", "-D threads="),
        ("{% set l = [] %}{{ l.append([l]) }}", "cannot hold itself"),
        ("{% set l = [1] %}{% for i in range(60) %}{{ l.extend(l) }}{% endfor %}", "steps"),
    ] {
        let error = render(template, &["n=8"]).unwrap_err();
        assert!(error.contains(cause), "{template}: {error}");
    }
}

#[test]
fn python_is_asked_about_itself() {
    for fact in [
        "(python.stdlib / 'os.py').is_file()",
        "python.get_path('stdlib') == python.get_paths().stdlib",
        "python.get_path('stdlib', vars={'installed_base': python.distlib}).startswith(python.distlib ~ '/lib')",
        "python.get_paths('posix_prefix', none, false).data == '{base}'",
        "python.ext_suffix == python.get_config_var('EXT_SUFFIX')",
        "python.implementation.name == 'cpython' and python.implementation.version.major == 3",
        "python.get_sys_path('python3') | length < python.get_sys_path('python3', include_nonexisting=True) | length",
    ] {
        assert_eq!(render(&format!("{{{{ {fact} }}}}"), &[]).as_deref(), Ok("True"), "{fact}");
    }
}

#[test]
fn failures_name_the_line_and_the_fix() {
    let failures = [
        "{{ entrypoint }}\n{% if debug %}{% endif %}\n{{ log_levl }}\n{{ libdir ~ '/x' }}",
        "\n{{ env.SEDGE_UNSET }}",
        "{{ gramine.runtimedir('bionic') }}",
        "\n\n{% if %}",
        "{% for p in python.get_sys_path(interpreter) %}{% endfor %}",
        "{{ python.get_sys_path('/none/python') }}",
    ];
    insta::assert_snapshot!(failures.map(|t| render(t, &["log_level=x"]).unwrap_err()).concat());
}

#[test]
fn work_is_limited() {
    for (template, cause) in [
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "steps"),
        (
            "{% set n = namespace(s='x') %}{% for a in range(60) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
            "limit",
        ),
        ("{% for a in range(9999) %}{{ 'x' * 9999999 }}{% endfor %}", "limit"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
        (&format!("{{{{ a{} }}}}", ".b".repeat(200_000)), "1000 tokens"),
        (&format!("{{{{ a{} }}}}", "+a".repeat(490)), "undefined"),
        (
            "{% set n = namespace(a=[]) %}{% for a in range(99999) %}\
             {% set n.a = [[[[[[[[[[n.a]]]]]]]]]] %}{% endfor %}",
            "steps",
        ),
        (&" ".repeat(2 << 20), "limit of 1 MiB"),
    ] {
        let error = render(template, &[]).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn mistakes_in_the_result_name_the_templates_line() {
    let template = "libos.entrypoint = 'a'\nfs.mounts = [\n{% for n in range(3) %}\n  \
        { path = '/{{ n }}', type = 'tmpfs' },\n{% endfor %}\n  { path = 'b', type = 'tmpfs' },\n]";
    let parsed = Manifest::load(&Source::new("a.template", template), &[]);
    assert_eq!(parsed.diagnostics[0].location.to_string(), "a.template:6");
    assert!(parsed.draft.unwrap().fs.mounts.iter().all(|mount| mount.location.line == 4));
}

#[test]
fn braces_are_text_unless_the_manifest_needs_rendering() {
    let load = |text| Manifest::load(&Source::new("a.manifest", text), &[]).into_result().unwrap();
    let plain = load("libos.entrypoint = 'a'\nloader.argv = ['{{ 1 }} ${#x}']");
    assert_eq!(plain.argv(&[]).unwrap(), [b"{{ 1 }} ${#x}"]);
    assert_eq!(load("libos.entrypoint = 'a'\nloader.uid = {{ 1 + 1 }}").uid, 2);
    assert_eq!(load("libos.entrypoint = '/{{ 1 + 1 }}'").entrypoint.value.to_str(), Some("/2"));
}
