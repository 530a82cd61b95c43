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

#[test]
fn python_is_asked_about_itself() {
    for fact in [
        "(python.stdlib / 'os.py').is_file()",
        "python.get_path('stdlib') == python.get_paths().stdlib",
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
