//! Tables as people and spreadsheets save them.

use sealrun_report::sources::{Options, load};
use serde_json::{Value, json};

use crate::stored::{Stored, assert_has};

const CLEAN: &str = "task,agent,score,check.login,seconds,input_tokens
café,a,1,1,1200.5,12000
café,a,0.5,0,3,900
café,a,,,,
";

fn groups(bytes: impl AsRef<[u8]>) -> Value {
    Stored::new().write("table", bytes).report("table")["groups"].take()
}

#[test]
fn a_row_with_no_score_is_not_a_zero() {
    let seconds = json!({"total": 1203.5, "known": 2, "unknown": 1});
    let expected = json!([{"trials": 3, "errored": 1, "pass_rate": 0.5, "mean_score": 0.75, "seconds": seconds,
        "errored_range": [0.333, 0.667], "input_tokens": {"total": 12900}, "cost_usd": null}]);
    assert_has(&groups(CLEAN), &expected);
}

#[test]
fn every_way_of_saving_gives_the_same_figures() {
    let european = CLEAN.replace(',', ";").replace("0.5", "0,5");
    let jsonl = r#"{"task": "café", "agent": "a", "score": 1, "check.login": true, "seconds": 1200.5, "input_tokens": 12000}
        {"Task": "café", "agent": "a", "score": "0.5", "checks": {"login": 0}, "seconds": 3, "input_tokens": 900, "x": []}

        {"task": "café", "agent": "a", "score": null}"#;
    let texts = [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().into(),
        format!("\u{FEFF}{CLEAN}"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " , "),
        CLEAN.replace('\n', ",,\n"),
        CLEAN.replace("task,agent,score,check", "\"Task\",AGENT,Score ,Check"),
        CLEAN.replace(",0.5,0,", ",50%,FALSE,").replace(",,,,", ",#N/A,,,"),
        CLEAN.replace(",0.5,", ",\"0,5\",").replace("1200.5,12000", "\"1,200.5\",\"12,000\""),
        CLEAN.replace("900\n", &format!("900\n\u{FEFF}{}\n", CLEAN.lines().next().unwrap())),
        format!("Results, March\n\n{CLEAN},,,,,\n\nTotal,,1.5,1,1203.5,12900\n"),
        format!("{CLEAN}Average,,0.75,,,\n"),
        format!("sep=;\n{european}"),
        european.replace("1200,5;12000", "1.200,5;12.000"),
        jsonl.into(),
        format!("# exported\n{}", jsonl.replace("null", "NaN")),
        format!("[{}]", jsonl.replace("}\n", "},\n")),
    ];
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
    let encodings = [
        utf16(&format!("\u{FEFF}{CLEAN}"), u16::to_le_bytes),
        utf16(&format!("\u{FEFF}{jsonl}"), u16::to_be_bytes),
        utf16(CLEAN, u16::to_le_bytes),
        CLEAN.chars().map(|character| u8::try_from(character).unwrap()).collect(),
    ];
    let expected = groups(CLEAN);
    for bytes in texts.map(String::into_bytes).into_iter().chain(encodings) {
        assert_eq!(groups(&bytes), expected, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn what_cannot_be_read_is_refused_with_its_line_and_cause() {
    let deep = format!("{{\"task\": \"t\", \"score\": {}1{}}}", "[".repeat(100_000), "]".repeat(100_000));
    let cases = [
        ("", "table: the file is empty"),
        ("task,score\n", "table: the table has no rows"),
        ("task,reward\nt,1\n", "table: there is no column `score` in `task,reward`"),
        ("PK\u{3}\u{4}", "table: it is a workbook"),
        ("task,score,Score\nt,1,0\n", "table:1: the column `Score` is there twice"),
        ("Title\ntask,score\n\n\"a\nb\",1\nt,#DIV/0!\n", "table:6: the score is `#DIV/0!`, which is not a number"),
        ("task,score\r\nt,1\r\nt,inf\r\n", "table:3: the score is `inf`"),
        ("task,score\nt,85\n", "table:2: the score `85` is not from 0 to 1"),
        ("task,score\nt,0,5\n", "table:2: the header has 2 cells, and this row has 3"),
        ("task,score\nt,1\nt\n", "table:3: the header has 2 cells, and this row has 1"),
        ("task,score\nt,1\n,0\n", "table:3: the row names no task"),
        ("task,score,remark\nt,1,\"5 disks\nt,0,\n", "table:2: a quote is opened and never closed"),
        ("task,score,seconds\nt,1,\"1,234\"\n", "table:2: the time is `1,234`, where the comma may mark"),
        ("{\"task\": \"t\", \"score\": 1}\n{\"task\": \"t\", \"sco", "table:2: it is not valid JSON"),
        (
            "{\"task\": \"t\", \"score\": 1}\n\n{\"task\": \"t\", \"score\": [1]}",
            "table:3: `score` is not text or a number",
        ),
        ("{\"task\": \"t\", \"reward\": 1}", "table: no row has a `score`"),
        (&deep, "table:1: it is not valid JSON: recursion limit"),
    ];
    for (text, expected) in cases {
        let error = Stored::new().write("table", text).load("table").unwrap_err();
        assert!(error.to_string().contains(expected) && error.hint().is_some(), "wanted {expected}\nfound {error}");
    }
}

#[test]
fn a_huge_file_is_refused_unread() {
    let stored = Stored::new();
    std::fs::File::create(stored.path("table")).unwrap().set_len(1 << 32).unwrap();
    assert!(stored.load("table").unwrap_err().to_string().contains("limit of 256 MiB"));
}

#[test]
fn a_pass_score_allows_another_scale() {
    let stored = Stored::new();
    stored.write("table", "task,score\nt,85\nt,80\nt,10\n");
    let results = load(&[stored.path("table")], &Options { pass_score: Some(80.0) }).unwrap();
    assert_has(&json!(results.trials), &json!([{"passed": true}, {"passed": true}, {"passed": false}]));
}

#[test]
fn what_may_be_a_slip_is_pointed_out() {
    let stored = Stored::new();
    let text = "task,task_version,score\nlogin,1,1\nLogin,2,0\nsum,2,1\n";
    stored.write("one", text).write("copy", text);
    let expected = json!({"groups": [{"trials": 3}], "warnings": ["~`task_version` is not read", "~counted apart"]});
    assert_has(&stored.report("one ./one"), &expected);
    assert_has(&stored.report("one copy"), &json!({"groups": [{"trials": 6}], "warnings": "~is the same as"}));
}

#[test]
fn no_damage_to_a_table_causes_a_panic() {
    let stored = Stored::new();
    let mut read = 0;
    for (place, _) in CLEAN.char_indices() {
        for damage in ["\"", ",", "\n", "é", ".", "%", "{", "-", "e999"] {
            let loaded = stored.write("table", [&CLEAN[..place], damage, &CLEAN[place..]].concat()).load("table");
            read += loaded.map_or(0, |results| results.trials.len().min(1));
        }
    }
    assert!(read > 100, "{read}");
}

#[test]
fn rows_of_averages_are_no_trials_wherever_they_stand() {
    let tables = [
        "task,agent,score\na,x,1\na,x,0\nb,x,1\nb,x,1\nAverage,x,0.75",
        "task,score\na,1\na,0\na Average,0.5\nb,1\nb,1\nb Average,1\nGrand Average,0.75",
        "task,agent,score\na,x,1\na,x,0\nMean,x,0.5\nb,x,1\nb,x,1\nMean,x,1",
    ];
    for text in tables {
        let report = Stored::new().write("table", text).report("table");
        assert_has(&report, &json!({"groups": [{"trials": 4, "pass_rate": 0.75}], "warnings": "~a summary"}));
    }
    let report = Stored::new().write("table", "task,agent,score\na,x,1\nSum,x,0").report("table");
    assert_has(&report, &json!({"groups": [{"trials": 2}], "warnings": ["~counted as a trial"]}));
}

#[test]
fn a_check_off_the_scale_is_refused() {
    let error = Stored::new().write("table", "task,score,check.a\nt,50%,50").load("table").unwrap_err();
    assert!(error.to_string().contains("is not from 0 to 1"), "{error}");
}

#[test]
fn a_stray_quote_never_swallows_rows() {
    for (text, expected) in [
        (
            "task,score,note\nt,1,\"5 disks\nt,0,\nt,0,\"fine\"\n",
            "table:2: a quote that opens here takes in the row on line 3",
        ),
        (
            "task,score,note\n\nt,1,\"5 disks\n\nt,0,a gap of 7\"\n",
            "table:3: a quote that opens here takes in the row on line 5",
        ),
        ("task;score\nt;1\n\"t;0\n\"u\";1\n", "table:3: a quote that opens here"),
    ] {
        let error = Stored::new().write("table", text).load("table").unwrap_err();
        assert!(error.to_string().contains(expected), "wanted {expected}\nfound {error}");
    }
    for text in ["task,score,note\nt,1,\"one,\ntwo, three, four\"\nt,0,\n", "note,task,score\n\"one\ntwo\",t,1\n,t,0\n"]
    {
        assert_has(&groups(text), &json!([{"trials": 2, "passes": 1}]));
    }
}

#[test]
fn the_other_numbers_of_a_table_show_what_a_point_marks() {
    for (text, seconds) in [
        ("task;score;seconds\nt;1;1.200\nt;0,5;1\n", 1201.0),
        ("task\tscore\tseconds\nt\t1\t1.200\nt\t0\t2,5\n", 1202.5),
        ("task;score;seconds\nt;1;1.200\nt;0.5;1\n", 2.2),
        ("task;score;seconds\nt;1;1,200\n", 1.2),
        ("task,score,seconds\nt,1,1.200\n", 1.2),
        ("task,score,seconds\nt,1,\"1,200\"\nt,0.5,1\n", 1201.0),
    ] {
        assert_has(&groups(text), &json!([{"seconds": {"total": seconds}}]));
    }
    for text in ["task;score;seconds\nt;1;1.200\n", "task;score;seconds\nt;0,5;1.200\nt;0.5;1\n"] {
        let error = Stored::new().write("table", text).load("table").unwrap_err();
        assert!(error.to_string().contains("table:2: the time is `1.200`, where the point may mark"), "{error}");
    }
}

#[test]
fn a_name_is_the_same_however_its_accents_are_stored() {
    let stored = Stored::new();
    stored.write("a", "task,agent,score,check.\u{e9}\ncaf\u{e9},\u{e9},1,1\ncafe\u{301},e\u{301},0,0\n");
    stored.write("b", r#"{"task": "cafe\u0301", "agent": "e\u0301", "score": 1, "checks": {"e\u0301": 1}}"#);
    let task = json!({"task": "caf\u{e9}", "trials": 3, "checks": [{"trials": 3}]});
    assert_has(&stored.report("a b"), &json!({"groups": [{"tasks": [task]}]}));
}

#[test]
fn a_table_that_would_fill_the_memory_is_refused() {
    let tasks = (0..60_000).map(|number| format!("t{number},1")).collect::<Vec<_>>().join("\n");
    let check = |number| format!(r#"{{"task": "t", "score": 1, "check.c{number}": 1}}"#);
    for (text, expected) in [
        (format!("task,score\n{tasks}"), "table:50002: the table has more than the limit of 50000 combinations"),
        ((0..30_000).map(check).collect::<Vec<_>>().join("\n"), "pairs of a row and a check"),
    ] {
        let error = Stored::new().write("table", text).load("table").unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn rounding_does_not_miss_a_pass_score() {
    let stored = Stored::new();
    stored.write("table", format!("task,score\nt,{}\n", 0.7 + 0.1)).run("run", 1, &[0.7 + 0.1], &json!({}));
    let results = load(&[stored.path("table"), stored.path("run")], &Options { pass_score: Some(0.8) }).unwrap();
    assert_has(&json!(results.trials), &json!([{"passed": true}, {"passed": true}]));
}
