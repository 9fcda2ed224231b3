//! Run directories that released versions wrote.
//!
//! `fixtures/format-1` is `tasks.txt` after `hqt run tasks.txt --dir=run --cwd=/ --open`, an added
//! task and `hqt cancel run 9`, without its key.

use hqt_tests::Lab;

#[test]
fn format_1_opens_whole_and_can_be_continued() {
    let lab = Lab::local();
    lab.bring("tests/fixtures/format-1/.");
    let states = "succeeded succeeded succeeded succeeded failed skipped failed succeeded cancelled succeeded";
    assert_eq!(lab.column("run", "state"), states);
    assert_eq!(lab.column("run", "attempts"), "1 1 1 1 2 0 0 1 1 1");
    assert_eq!(
        lab.list("run 2")[0]["vars"],
        serde_json::json!({"n": "01", "word": "b"})
    );
    lab.ok("hqt cat run 1-4 8 10")
        .prints("01 a\n01 b\n02 a\n02 b\n1\n2\n100\nadded\n");
    lab.ok("hqt cat run 5 --stderr").prints("not mended\n");
    lab.ok("hqt status run")
        .shows("finished")
        .shows("1 failed: exit status 3: not mended");
    lab.ok("hqt why run 6").shows("it depends on task 5");
    lab.ok("hqt report run -o -").shows("node1");
    lab.run("MENDED=1 hqt run tasks.txt --dir=run --cwd=/")
        .exits(1)
        .says("6 kept, 0 new, 0 removed");
    assert_eq!(lab.column("run", "attempts"), "1 1 1 1 3 1 0 1 2 1");
}
