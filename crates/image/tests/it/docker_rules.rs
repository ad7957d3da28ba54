//! Instructions that buildah, left to itself, does not treat as Docker does.

use std::time::Duration;

use sealrun_image::HealthCheck;

use crate::fixture::{BUILDER, Fixture, inspect, lacks};

#[test]
fn a_health_check_is_that_of_the_last_stage_also_when_the_image_is_stored() {
    if lacks(BUILDER) {
        return;
    }
    let fixture = Fixture::with_base();
    let checked = "FROM base AS Checked\nSHELL [\"/bin/env\", \"sh\", \"-c\"]\n\
                   HEALTHCHECK --interval=1m30s --timeout=0.5s \\\n --retries=7 CMD test -e  'a b'\n";
    let expected = HealthCheck {
        argv: ["/bin/env", "sh", "-c", "test -e  'a b'"].map(String::from).into(),
        interval: Duration::from_secs(90),
        timeout: Duration::from_millis(500),
        start_period: Duration::ZERO,
        retries: 7,
    };
    for cached in [false, true] {
        let image = fixture.build("a", &format!("{checked}FROM checked\nENV A=b\n"));
        assert_eq!((image.cached, image.health_check), (cached, Some(expected.clone())));
    }
    for rest in ["FROM checked\nHEALTHCHECK NONE\n", "FROM base\nENV A=b\n"] {
        assert_eq!(fixture.build("a", &format!("{checked}{rest}")).health_check, None, "{rest}");
    }
    let listed = fixture.build("a", "FROM base\nhealthcheck cmd [\"test\", \"a b\"]\n").health_check.unwrap();
    assert_eq!((listed.argv.join("|"), listed.interval.as_secs(), listed.retries), ("test|a b".into(), 30, 3));
}

#[test]
fn a_step_may_write_in_a_volume() {
    if lacks(BUILDER) {
        return;
    }
    let dockerfile = "FROM base AS first\nVOLUME /data\nFROM first\nRUN mkdir -p /data && echo kept > /data/file\n";
    let fixture = Fixture::with_base();
    let image = fixture.build("a", dockerfile);
    assert_eq!(inspect(&image.layers, "cat data/file"), "kept");
    assert_eq!(image.volumes, ["/data"]);
}

#[test]
fn a_new_working_directory_belongs_to_the_user_before_it() {
    if lacks(BUILDER) {
        return;
    }
    let dockerfile = "FROM base\nARG ID=7\nWORKDIR /roots\nUSER $ID:8\nWORKDIR /roots\nWORKDIR \"two words/in\"\n";
    let fixture = Fixture::with_base();
    let image = fixture.build("a", dockerfile);
    assert_eq!(inspect(&image.layers, "echo $(stat -c %u:%g:%a roots roots/* roots/*/in)"), "0:0:755 7:8:755 7:8:755");
    assert_eq!(image.config.workdir.as_deref(), Some("/roots/two words/in"));
}
