//! Input never panics. Random bytes rarely get past a parser, so inputs are spliced from pieces of real ones.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use sealrun_task::{Scoring, read_verdict};

use crate::fixture::{Edit, Fixture};

const TOML: &str = "\n[environment]\n|\n[sealrun]\n|\n[sealrun.weights]\n|\n[[steps]]\n|\n[verifier.environment]\n|\
                    \nartifacts = |\ncpus = |\nmemory = |\nname = |\nscore_range = |\nallowed_hosts = |\nenv = |\
                    nan|-0.0|1e400|0x7f|true|\"é\"|\"/\"|\"::/0\"|[1, 2]|[\".\"]|{ a = 1 }|[|]|{|}|\"|'|=|.|,|é|\r|\n";
const SHELL: &str = "curl |git clone |bash -c |python3 -m |pip |install |http://[|a.b|$(|)|<<|END|'|\"|\\|#|\n|é| ";
const REPORT: &str = "{|}|[|]|,|:|\"reward\"|\"a\"|1|_|NaN|1e400|é|\"|\\|{\"results\":{\"tests\":[|]}}|\
                      {\"name\":\"é::[\",\"status\":\"passed\"}|<testsuite>|</testsuite>|<testcase name='a'>|\
                      </testcase>|<testcase |<failure/>|<!DOCTYPE |<![CDATA[|<!--|<?|&|/>|\u{feff}";

fn spliced(pieces: &'static str) -> impl Strategy<Value = String> {
    let piece = proptest::sample::select(pieces.split('|').collect::<Vec<_>>());
    proptest::collection::vec(piece, 0..14).prop_map(|pieces| pieces.concat())
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn loader_gives_a_task_or_an_error(config in spliced(TOML), script in spliced(SHELL)) {
        Fixture::new(&[Edit::Write("task.toml", &config), Edit::Write("tests/test.sh", &script)]).load();
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn verdict_is_in_range_or_an_error(text in spliced(REPORT), noise in any::<Vec<u8>>()) {
        for name in ["reward.txt", "reward.json", "a.json", "a.xml"] {
            for bytes in [text.as_bytes(), &noise] {
                if let Ok(verdict) = read_verdict(&[(name.to_owned(), bytes.to_vec())], &Scoring::default()) {
                    prop_assert!((0.0..=1.0).contains(&verdict.score));
                }
            }
        }
    }
}
