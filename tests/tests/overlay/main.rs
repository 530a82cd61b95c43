//! Overlays, as an unprivileged user, with and without namespaces.

use anyhow::Result;
use sedge_tests::without;
use sedge_tests::workload::{SedgeCopy, Stage};

/// Makes `tree`, and notes what it holds. `same` fails if that has changed.
const PRELUDE: &str = r#"
contents() { find tree -printf '%p %y %m %n %s %T@\n' | sort; cat tree/twin tree/dir/file; }
same() { contents | cmp - before; }
fresh() {
    rm -rf tree store; mkdir -p tree/{dir/sub,empty,many}
    echo lower >tree/dir/file; echo deep >tree/dir/sub/deep; echo twin >tree/twin
    ln tree/twin tree/dir/twin; ln -s file tree/dir/link; mkfifo tree/fifo; truncate -s 1G tree/sparse
    for i in {0..399}; do printf - >tree/many/$i; done
    touch -d 2001-01-01 tree/dir tree/dir/file; contents >before
}
guest() { $sedge exec --cow tree --workdir "$PWD/tree" "${@:2}" -- bash -euc "$1"; }
fresh"#;

/// Runs the script once for each wall, and gives what it prints each time.
fn in_each_wall(stage: &Stage, script: &str) -> Result<Vec<String>> {
    let sedge = SedgeCopy::new()?;
    let run = |options: String| {
        let sedge = format!("sedge='{} {options}'", sedge.path().display());
        Ok(stage.shell(&format!("{sedge}\n{PRELUDE}\n{script}"))?.stdout)
    };
    [String::new(), without(&["namespaces"])].into_iter().map(run).collect()
}

#[track_caller]
fn expect(script: &str, output: &str) {
    assert_eq!(in_each_wall(&Stage::empty().unwrap(), script).unwrap(), [output; 2]);
}

#[test]
fn lower_files_behave_as_the_hosts_do() -> Result<()> {
    let stage = Stage::empty()?;
    stage.write("harness.h", include_str!("../../conformance/harness.h"))?;
    stage.write("harness.c", include_str!("../../conformance/harness.c"))?;
    stage.write("cases.c", include_str!("cases.c"))?;
    stage.shell("cc -w -pthread -o cases cases.c harness.c")?;
    let script = r#"for case in $(./cases --list); do
        guest "../cases $case" --ro cases >under-sedge || { cat under-sedge >&2; false; }
        [ -e $case ] || { same; (cd tree; ../cases $case) >$case; fresh; }
        diff $case under-sedge >&2; echo $case
    done; same"#;
    for cases in in_each_wall(&stage, script)? {
        assert_eq!(cases.lines().count(), include_str!("cases.c").matches("\nCASE(").count());
    }
    Ok(())
}

#[test]
fn changes_are_dropped_unless_a_store_keeps_them() {
    let script = r#"export SEDGE_OVERLAY_DIR=$PWD/scratch; mkdir -p scratch
        guest 'echo new >dir/file; rm -r many'; guest 'cat dir/file; ls many | wc -l'
        find scratch -mindepth 2
        guest 'echo T >>twin; mv dir moved; chmod 600 moved/file; rm -r many' --changes store
        cp -r store copy
        for store in store copy; do
            guest 'cat moved/{twin,file,sub/deep}; stat -c "%a %h" moved/{file,twin}; echo *' --changes $store
        done; rm -r copy; same"#;
    let kept = "twin\nT\nlower\ndeep\n600 1\n644 2\nempty fifo moved sparse twin\n";
    expect(script, &format!("lower\n400\n{kept}{kept}"));
}

#[test]
fn the_hosts_later_changes_show_where_the_guest_made_none() {
    let script = r#"guest 'echo mine >dir/new; flock dir/file true' --changes store
        echo theirs | tee tree/dir/{new,other,file} >/dev/null
        guest 'cat dir/{new,other,file}' --changes store"#;
    expect(script, "mine\ntheirs\ntheirs\n");
}

#[test]
fn what_the_host_does_beneath_spoils_neither_a_change_nor_an_open_file() {
    let script = r#"guest 'echo A >many/1; echo B >many/2' --changes store; ln -f tree/many/{1,2}
        guest 'cat many/{1,2}' --changes store
        guest 'exec 5<dir/file; rm /host/dir/file; wc -c <&5' --rw tree:/host"#;
    expect(script, "A\nB\n6\n");
}

#[test]
fn a_tree_that_is_deeper_than_a_path_is_kept() {
    let script = r#"export deep=$(printf %0200d 0)
        guest 'for i in {1..25}; do mkdir up; mv dir up/$deep; mv up dir; done' --changes store -e deep
        guest 'cd dir; while cd -P $deep 2>/dev/null; do :; done; cat sub/deep' --changes store -e deep"#;
    expect(script, "deep\n");
}

#[test]
fn a_store_has_one_user_and_outlives_a_kill() {
    let script = r#"rm -f ready; mkfifo ready; cp "${sedge%% *}" overlaid
        ./overlaid ${sedge#* } exec --cow tree --changes store -- \
            sh -c "cd $PWD/tree; mv dir moved; rm twin; echo; exec sleep 100" >ready &
        read <ready
        guest true --changes store 2>&1 | grep -c 'is in use' || true
        # The supervisor, which would write the state.
        kill -KILL $(cat /proc/$!/task/$!/children); wait $! 2>/dev/null || true
        guest 'echo *; cat moved/file' --changes store"#;
    expect(&format!("exec 2>/dev/null\n{script}"), "1\nempty fifo many moved sparse\nlower\n");
}

#[test]
fn a_store_refuses_another_base_and_a_directory_of_the_users() {
    let script = r#"guest true --changes store; mkdir -p other
        $sedge exec --cow "other:$PWD/tree" --changes store true 2>&1 | grep -c 'has changes to the dir' || true
        $sedge exec --cow tree/dir --changes store true 2>&1 | grep -c 'cannot keep others' || true
        guest 'echo moved >twin' --changes store; $sedge exec --cow tree:/src --changes store cat /src/twin
        guest true --changes tree/dir 2>&1 | grep -c 'is not empty' || true; same"#;
    expect(script, "1\n1\nmoved\n1\n");
}

#[test]
fn a_guest_neither_sees_nor_changes_its_store_or_the_cache_of_images() {
    let script = r#"guest 'echo *' --changes tree/dir/store >/dev/null
        guest 'mkdir dir/store 2>/dev/null || echo dir/*' --changes tree/dir/store
        export SEDGE_IMAGE_CACHE=$PWD/cache; rm -rf cache
        guest 'for try in "rm ../store/store.json" "mv ../store ../moved" "mkdir -p ../cache/new" "rmdir ../cache"
            do $try 2>/dev/null && echo $try; done; touch ../allowed' --rw . --changes store
        mkdir cache/inner; guest '! touch /inner/new 2>/dev/null' --rw . --ro cache/inner:/ro --rw cache/inner:/inner"#;
    expect(script, "dir/file dir/link dir/sub dir/twin\n");
}

#[test]
fn what_an_option_guards_is_guarded_under_its_other_names() {
    let script = r#"ln -sfn tree link
        try() { $sedge exec "${@:2}" -w / -- sh -c "exec 2>/dev/null; cat $1 && echo >>$1 || echo refused"; }
        try $PWD/link/dir/file --rw link --ro tree/dir
        try $PWD/link/dir/file --rw link --cow tree
        try $PWD/tree/dir/file --rw . --cow link
        try /src/dir/file --rw tree:/src --ro tree/dir
        try /src/dir/file --ro tree:/src --tmpfs tree/dir; same"#;
    expect(script, &format!("{}refused\n", "lower\nrefused\n".repeat(4)));
}

#[test]
fn instances_do_not_share_locks() {
    let script = r#"guest "flock dir/file sh -c 'echo; cat'" < <(sleep 0.1; until [ -e done ]; do sleep 0.01; done) | {
            read; guest 'flock -n dir/file echo locked'; flock -n tree/dir/file echo free; touch done
        }; rm done"#;
    expect(script, "locked\nfree\n");
}

#[test]
fn mounts_lie_in_an_overlay_whose_directories_stay_writable() {
    let script = r#"mkdir -p data; echo mounted >data/note
        guest 'cat dir/sub/data/note way/to/data/note; touch dir/sub/new way/to/new; cd dir/sub/data/../..
            echo * sub/* ../way/to/*' --ro "data:$PWD/tree/dir/sub/data" --ro "data:$PWD/tree/way/to/data"
        same"#;
    let names = "file link sub twin sub/data sub/deep sub/new ../way/to/data ../way/to/new";
    expect(script, &format!("mounted\nmounted\n{names}\n"));
}

#[test]
fn a_snapshot_holds_its_overlays_and_leaves_the_store_alone() {
    let script = r#"rm -f saved
        guest 'exec 5<dir/file 6>>twin 7<dir/sub/deep; echo er >>dir/sub/deep; mv dir moved; rm -r many moved/sub/deep; cd moved/sub
            echo before >&6; read line </dev/sedge/snapshot; [ $line = restored ] || exit 0
            echo after >&6; echo more >>../file; cat - ../twin <&5; cat <&7; cd -P ../..; echo *' \
            --changes store --snapshot-to saved
        $sedge restore saved; $sedge restore saved; guest 'cat twin' --changes store; same"#;
    let copy = "lower\nmore\ntwin\nbefore\nafter\ndeep\ner\nempty fifo moved sparse twin\n";
    expect(script, &format!("{copy}{copy}twin\nbefore\n"));
}
