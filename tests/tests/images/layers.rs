//! What layers mean, and what hostile ones cannot do.

use std::fs;
use std::io::read_to_string;
use std::os::unix::fs::MetadataExt;

use sedge_runtime::image::Digest;
use tar::EntryType;

use crate::build::{Layout, config_for, filter, layer};
use crate::scene::{Scene, has, refuse, succeed};

#[test]
fn whiteouts_remove_only_what_is_below() {
    let lower =
        ["gone/deep/a", "gone.b", "opaque/old", "opaque/sub/old", "again/old", "turned/a", "file"];
    let lower = lower.iter().fold(layer(), |layer, path| layer.file(path, "1"));
    let upper = (layer().file(".wh.gone", "").file("no/.wh.such", ""))
        .file("opaque/sub/new", "2")
        .file("opaque/.wh..wh..opq", "")
        .file("again/new", "2")
        .file(".wh.again", "")
        .file("own", "2")
        .file(".wh.own", "")
        .file("turned", "2")
        .directory("file/")
        .file(".wh..wh.plnk/1", "");
    let (scene, mut tars) = (Scene::new(), vec![lower.tar(), upper.tar()]);
    assert_eq!(
        scene.unpack(&tars),
        "again/ again/new=2 file/ gone.b=1 opaque/ opaque/sub/ opaque/sub/new=2 own=2 turned=2"
    );
    tars.push(layer().file("last", "3").file("./.wh..wh..opq", "").tar());
    assert_eq!(scene.unpack(&tars), "last=3");
}

#[test]
fn links_are_followed_on_the_way_and_replaced_at_the_end() {
    let lower =
        (layer().directory("usr/lib").symlink("lib", "usr/lib").symlink("usr/up", "../../lib"))
            .symlink("dangling", "/made/here")
            .file("usr/lib/old", "1")
            .file("target", "1")
            .symlink("file", "target")
            .symlink("directory", "usr");
    let upper = (layer().file("lib/a", "2").file("usr/up/b", "2").file("dangling/c", "2"))
        .file("lib/.wh.old", "")
        .file("file", "2")
        .directory("directory")
        .file("directory/d", "2");
    assert_eq!(
        Scene::new().unpack(&[lower.tar(), upper.tar()]),
        "dangling->/made/here directory/ directory/d=2 file=2 lib->usr/lib made/ made/here/ made/here/c=2 \
         target=1 usr/ usr/lib/ usr/lib/a=2 usr/lib/b=2 usr/up->../../lib"
    );
}

#[test]
fn hard_links_hold_across_layers() {
    let lower = layer().file("a", "1").hard_link("b", "./a").hard_link("a", "a").symlink("s", "a");
    let upper = layer().hard_link("c", "/b").file("a", "2").hard_link("t", "s");
    let scene = Scene::new();
    let id = succeed(scene.pulling_layout(&Layout::of(&[lower.tar(), upper.tar()])));
    assert_eq!(scene.tree(&id), "a=2 b=1 c=1 s->a t->a");
    let [a, b, c, t] = [b"a", b"b", b"c", b"t"].map(|path| scene.view(&id).stat(path).unwrap());
    assert_eq!(([a.links, b.links, t.links], b.inode), ([1, 2, 2], c.inode));
}

#[test]
fn the_index_has_the_status_and_the_host_nothing_dangerous() {
    let long = format!("{}/line\nbreak", "d".repeat(200));
    let tar =
        (layer().pax(&[("uid", "4000000"), ("mtime", "5.25"), ("SCHILY.xattr.user.a", "b\n\0c")]))
            .entry(EntryType::Regular, "program", b"x", |it| it.set_mode(0o6111))
            .entry(EntryType::Directory, "locked", b"", |it| it.set_mode(0o1000))
            .entry(EntryType::Regular, "locked/secret", b"y", |it| it.set_mode(0))
            .entry(EntryType::Fifo, "fifo", b"", |it| it.set_gid(1 << 30))
            .entry(EntryType::Char, "dev/null", b"", |it| {
                it.set_device_major(1).and(it.set_device_minor(259)).unwrap()
            })
            .pax(&[("path", &long)])
            .file("short", "z");
    let scene = Scene::new();
    let id = succeed(scene.pulling_layout(&Layout::of(&[tar.tar()])));
    let view = scene.view(&id);
    let [program, locked, fifo, dev, null] = ["program", "locked", "fifo", "dev", "dev/null"]
        .map(|it| view.stat(it.as_bytes()).unwrap());
    let modes = [program, locked, fifo, dev, null].map(|stat| stat.mode);
    assert_eq!(modes, [0o106111, 0o41000, 0o10644, 0o40755, 0o20644]);
    assert_eq!(
        (program.uid, fifo.gid, null.special_device),
        (4_000_000, 1 << 30, libc::makedev(1, 259))
    );
    assert_eq!((program.modified.seconds, program.modified.nanoseconds), (5, 250_000_000));
    assert_eq!(view.xattrs(b"program").unwrap(), [(b"user.a".to_vec(), b"b\n\0c".to_vec())]);
    assert_eq!(read_to_string(view.open_file(long.as_bytes()).unwrap()).unwrap(), "z");

    let host = |path| fs::symlink_metadata(scene.image_path(&id).join("tree").join(path)).unwrap();
    let modes = ["program", "locked", "locked/secret", "fifo", "dev/null"]
        .map(|it| host(it).mode() & !0o77);
    assert_eq!(modes, [0o100500, 0o40700, 0o100400, 0o100400, 0o100400]);
    assert_eq!(host("program").mtime(), 5);
}

#[test]
fn what_gnu_tar_writes_in_each_format_is_read() {
    let (scene, long) = (Scene::new(), "n".repeat(150));
    scene.shell(&format!(
        "mkdir tree; cd tree; ln -s {long} {long}; truncate -s 9M sparse
         for i in $(seq 30); do printf $i | dd of=sparse bs=64K seek=$i conv=notrunc status=none; done
         touch -d @-7 sparse"
    ));
    for format in
        ["gnu", "pax --sparse-version=0.0", "pax --sparse-version=0.1", "pax --sparse-version=1.0"]
    {
        scene.shell(&format!("tar -C tree -cSf layer.tar --owner=:3000000 --format={format} ."));
        let tar = fs::read(scene.path("layer.tar")).unwrap();
        let id = succeed(scene.pulling_layout(&Layout::of(&[tar])));
        let (view, copy) = (scene.view(&id), scene.image_path(&id).join("tree/sparse"));
        assert_eq!(view.read_link(long.as_bytes()).unwrap(), long.as_bytes());
        let stat = view.stat(b"sparse").unwrap();
        assert_eq!(
            (stat.size, stat.uid, stat.modified.seconds),
            (9 << 20, 3_000_000, -7),
            "{format}"
        );
        assert!(
            fs::read(&copy).unwrap() == fs::read(scene.path("tree/sparse")).unwrap(),
            "{format}"
        );
        assert!(fs::metadata(copy).unwrap().blocks() * 512 < 1 << 20);
    }
}

#[test]
fn a_layer_can_be_compressed_in_several_pieces() {
    if !has(&["zstd"]) {
        return;
    }
    let skippable = [0x50, 0x2a, 0x4d, 0x18, 2, 0, 0, 0, 7, 7];
    for (program, between) in [("gzip", &[][..]), ("zstd", &skippable)] {
        let (scene, tar) =
            (Scene::new(), layer().file("a", &"text ".repeat(60_000)).file("b", "end").tar());
        let pieces = tar.chunks(200_000).flat_map(|it| [filter(&[program], it), between.to_vec()]);
        let layout =
            Layout::with(&config_for(std::slice::from_ref(&tar)), &[pieces.flatten().collect()]);
        let tree = scene.tree(&succeed(scene.pulling_layout(&layout)));
        assert!(tree == format!("a={} b=end", "text ".repeat(60_000)), "{program}");
    }
}

#[test]
fn a_layer_cannot_leave_its_tree() {
    let scene = Scene::new();
    scene.shell("mkdir outside; echo canary > outside/canary");
    let outside = scene.path("outside").display().to_string();
    let (up, inside) = (format!("{}{outside}", "/..".repeat(9)), &outside[1..]);
    let hostile = (layer().symlink("absolute", &outside).symlink("relative", &up[1..]))
        .file("absolute/.wh.canary", "")
        .file("relative/.wh..wh..opq", "")
        .file(&format!("{up}/a"), "x")
        .file("absolute/b", "x")
        .file("relative/canary", "x")
        .hard_link("twin", &format!("{up}/canary"));
    let tree = scene.unpack(&[hostile.tar()]);
    assert!(
        tree.contains(&format!("{inside}/a=x {inside}/b=x {inside}/canary=x twin=x")),
        "{tree}"
    );
    let theft = layer().symlink("link", &outside).hard_link("twin", "link/canary");
    refuse(scene.pulling_layout(&Layout::of(&[theft.tar()])), "which the image does not have");
    assert_eq!(scene.shell("cd outside; ls; cat canary; stat -c %h canary"), "canary\ncanary\n1");
}

#[test]
fn a_malformed_layer_is_refused_and_leaves_nothing() {
    let sparse =
        |map| layer().pax(&[("GNU.sparse.size", "9"), ("GNU.sparse.map", map)]).file("a", "xy");
    let whole = layer().file("a", &"x".repeat(600)).tar();
    let scene = Scene::new();
    for (tar, why) in [
        (layer().symlink("a", "a").file("a/b", "").tar(), "too many symbolic links"),
        (layer().file("a", "").file("a/b", "").tar(), "\"a\" is not a directory"),
        (layer().directory("a").hard_link("b", "a").tar(), "hard link to the directory"),
        (layer().symlink("..", "/").tar(), "the root must be a directory"),
        (layer().file("a/.wh...", "").tar(), "a whiteout must name"),
        (layer().file(".wh.", "").tar(), "a whiteout must name"),
        (layer().symlink("a", "").tar(), "no target"),
        (layer().pax(&[("path", &"a/".repeat(3000))]).file("a", "").tar(), "longer than 4095"),
        (layer().pax(&[("path", &"a".repeat(256))]).symlink("a", "b").tar(), "longer than 255"),
        (layer().pax(&[("path", "a\0\x1b")]).file("a", "").tar(), "\"a\\u0000\\u001B\": a path"),
        (layer().pax(&[("uid", "4294967295")]).file("a", "").tar(), "too large for a user"),
        (
            layer().pax(&[("size", "18446744073709551615")]).file("a", "").tar(),
            "SEDGE_IMAGE_MAX_SIZE",
        ),
        (layer().entry(EntryType::XHeader, "x", b"", |it| it.set_size(1 << 40)).tar(), "1 MiB"),
        (sparse("4,1,0,1").tar(), "out of order"),
        (sparse("0,5").tar(), "does not fit its data"),
        (whole[..1000].to_vec(), "ends in the middle"),
        (b"some text".to_vec(), "no tar archive"),
        (filter(&["gzip"], &whole)[..40].to_vec(), "layer 1 of 1"),
    ] {
        refuse(scene.pulling_layout(&Layout::of(&[tar])), why);
    }
    assert_eq!(["images", "tags", "tmp"].map(|it| scene.count(it)), [0; 3]);
    // Some writers leave out the padding and the end.
    assert_eq!(scene.unpack(&[whole[..1112].to_vec()]).len(), 602);
}

#[test]
fn every_digest_is_checked() {
    let (scene, tars) = (Scene::new(), [layer().file("a", "1").tar()]);
    let layout = Layout::of(&tars);
    for digest in layout.blobs.keys() {
        let damaged = |damage: fn(&mut Vec<u8>)| {
            let mut layout = layout.clone();
            damage(layout.blobs.get_mut(digest).unwrap());
            scene.pulling_layout(&layout)
        };
        refuse(damaged(|bytes| bytes[9] ^= 1), &format!("should be {digest}"));
        refuse(damaged(|bytes| bytes.push(b' ')), "longer than its");
        refuse(damaged(|bytes| bytes.truncate(9)), "ends after 9");
    }
    let mut config = config_for(&tars);
    config["rootfs"]["diff_ids"][0] = Digest::of(b"").as_str().into();
    refuse(scene.pulling_layout(&Layout::with(&config, &tars)), "diff_id");
    refuse(scene.pulling_layout(&Layout::with(&config, &[])), "has 0 layers, and its config 1");
    let mut astray = layout.clone();
    astray.entries[0]["digest"] = "sha256:../../index.json".into();
    refuse(scene.pulling_layout(&astray), "64 hexadecimal digits");
    assert_eq!(scene.count("images"), 0);
}

#[test]
fn limits_refuse_and_can_be_raised() {
    let scene = Scene::new();
    let many = (0..20).fold(layer(), |all, name| all.file(&format!("{name}/a"), "")).tar();
    let zeros = [layer().file("a", "").tar(), vec![0; 2 << 20]].concat();
    let large = layer().file("a", &"x".repeat(2 << 20)).tar();
    for (tar, variable, low, high) in [
        (many, "SEDGE_IMAGE_MAX_ENTRIES", "39", "40"),
        (zeros, "SEDGE_IMAGE_MAX_SIZE", "1M", "3M"),
        (large, "SEDGE_IMAGE_MAX_SIZE", "1M", "3M"),
        (layer().tar(), "SEDGE_IMAGE_MAX_MANIFEST", "300", "1K"),
    ] {
        let packed = filter(&["gzip"], &tar);
        let layout = Layout::with(&config_for(&[tar]), &[packed]);
        let within = |limit| {
            let mut command = scene.pulling_layout(&layout);
            command.env(variable, limit);
            command
        };
        refuse(within(low), &format!("to allow more, set {variable}"));
        refuse(within("much"), &format!("{variable} is \"much\""));
        succeed(within(high));
    }
    let huge = layer().pax(&[("size", "1000000000000000")]).file("a", "").tar();
    let mut command = scene.pulling_layout(&Layout::of(&[huge]));
    command.env("SEDGE_IMAGE_MAX_SIZE", "9000000G");
    refuse(command, "it would fill the disk");
}
