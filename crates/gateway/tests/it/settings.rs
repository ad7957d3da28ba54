use sealrun_gateway::{Gateway, Limits, Model, Settings};
use sealrun_scripted::{Format, KEY, Reply, ScriptedModel};

use crate::world::*;

/// Nothing is called: a gateway contacts nobody until an agent asks.
fn error(model: &str, trial_limits: Limits, env: &[(&str, &str)]) -> String {
    let settings = Settings { models: vec![model.parse().unwrap()], trial_limits, ..Settings::default() };
    Gateway::new(settings, &lookup(env)).err().map(|error| error.to_string()).unwrap_or_default()
}

#[test]
fn bad_settings_name_the_variable_and_never_its_value() {
    let local = ("OPENAI_BASE_URL", "https://127.0.0.1:1/v1");
    assert_eq!(error("openai/m", Limits::default(), &[local]), "");
    assert_has(&error("anthropic/m", Limits::default(), &[("ANTHROPIC_API_KEY", " ")]), "set ANTHROPIC_API_KEY");
    for bad in [
        ("OPENAI_BASE_URL", "secret:8080"),
        ("OPENAI_BASE_URL", "http://me:secret@127.0.0.1/v1"),
        ("OPENAI_API_KEY", "a secret"),
        ("SSL_CERT_FILE", "/no/secret"),
        ("https_proxy", "socks5://me:secret@127.0.0.1:1"),
    ] {
        let error = error("openai/m", Limits::default(), &[local, bad]);
        assert!(error.starts_with(bad.0) && !error.contains("secret"), "{error}");
    }
}

#[test]
fn a_cost_limit_needs_a_price() {
    let (local, limit) =
        ([("OPENAI_BASE_URL", "http://127.0.0.1:1")], |most| Limits { cost_usd: Some(most), ..Limits::default() });
    assert_has(&error("openai/mine", limit(1.0), &local), "openai/mine has no price");
    assert_has(&error("openai/gpt-5.4", limit(f64::NAN), &local), "number of dollars");
    assert_eq!(error("openai/gpt-5.4-2026-03-05", limit(1.0), &local), "");
}

#[test]
fn base_urls_work_with_or_without_the_version_and_keys_with_a_line_end() {
    let model = ScriptedModel::running(&[]);
    let (url, key) = (model.url(), format!("{KEY}\r\n"));
    let env = [
        ("ANTHROPIC_BASE_URL", format!("{url}/v1/")),
        ("ANTHROPIC_AUTH_TOKEN", key.clone()),
        ("OPENAI_API_BASE", url.clone()),
        ("OPENAI_API_KEY", key.clone()),
        ("GOOGLE_GEMINI_BASE_URL", format!("{url}/v1beta")),
        ("GOOGLE_API_KEY", key),
    ];
    let world = World { model, gateway: Gateway::new(settings(), &lookup(&env)).unwrap() };
    for format in FORMATS {
        assert_eq!(world.trial().ask(format, false).status, 200, "{format:?}");
    }
}

#[test]
fn each_provider_gets_its_key_in_its_own_header() {
    let world = World::replying([Reply::Done]);
    for (format, header) in
        [(Format::Messages, "x-api-key"), (Format::Chat, "authorization"), (Format::Gemini, "x-goog-api-key")]
    {
        world.trial().ask(format, false);
        assert!(world.model.calls().pop().unwrap().header(header).unwrap().ends_with(KEY));
    }
}

#[test]
fn models_are_a_provider_and_a_name() {
    let read = |text: &str| text.parse::<Model>().map(|model| model.to_string()).ok();
    assert_eq!(read("Google/models/gemini-x").as_deref(), Some("gemini/gemini-x"));
    assert_eq!(read("openai/org/name:8b").as_deref(), Some("openai/org/name:8b"));
    assert_eq!(["gpt-5", "openai/", "other/m", "gemini/m?x"].map(read), [None, None, None, None]);
}

#[test]
fn price_files_are_read_as_people_save_them() {
    let text = "\u{feff}[\"OpenAI/m\"]\r\ninput = 1000\r\noutput = 0\r\n";
    for bytes in [text.into(), text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>()] {
        let world = World::with(Settings { prices: prices(bytes).unwrap(), ..settings() }, &[], |_| Reply::Done);
        world.trial().chat();
        assert_eq!(world.gateway.usage().cost_usd, Some(0.1));
    }
}

#[test]
fn a_bad_price_file_says_what_is_wrong() {
    for (text, cause) in [
        ("['openai/m']\ninput = 1\nouput = 2", "ouput"),
        ("['openai/m']\ninput = 1", "missing field `output`"),
        ("['openai/m']\ninput = 1,5\noutput = 2", "line 2"),
        ("['openai/m']\ninput = nan\noutput = 2", "a price is a number"),
        ("m = { input = 1, output = 2 }", "is not a model"),
        ("'openai/m' = { input = 1, output = 2, long = { input = 2, output = 4 } }", "`above`"),
    ] {
        assert_has(&prices(text).unwrap_err(), cause);
    }
}
