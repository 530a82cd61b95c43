//! The container in which tests meet Docker's defaults.

use std::process::Command;

use sedge_tests::{can_make_containers, in_container, not_judged};

#[test]
fn the_container_has_the_defaults_of_docker() {
    if !can_make_containers() {
        return not_judged("this host forbids namespaces");
    }
    let script = r#"
        echo $$ /proc/[0-9]*
        grep -E 'CapBnd|NoNewPrivs|Seccomp:' /proc/self/status | xargs
        echo $(($(stat -f -c '%b * %S' /dev/shm) >> 20)) $(wc -c </proc/timer_list)
        cp /bin/true /dev/shm
        for words in /dev/shm/true 'unshare -U true' 'setarch -R true' 'setarch linux32 true'; do
            $words 2>/dev/null && echo runs || echo refused
        done | xargs
        exit 7"#;
    let output = in_container(Command::new("sh").args(["-c", script])).output().unwrap();
    let want = "1 /proc/1\nCapBnd: 00000000a80425fb NoNewPrivs: 0 Seccomp: 2\n64 0\n\
                refused refused refused runs\n";
    assert_eq!(String::from_utf8_lossy(&output.stdout), want, "{output:?}");
    assert_eq!(output.status.code(), Some(7));
}
