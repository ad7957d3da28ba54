//! One lease with no sandbox around it, for the benchmark and for trying a client by hand.
//!
//! `serve MODEL... [--trajectory FILE] [--prices FILE]` prints its URL and token, serves until its input closes, and
//! prints the account.

use std::error::Error;
use std::io::{self, Write};
use std::net::TcpListener;

use sealrun_gateway::{Gateway, Settings, Terms};
use serde_json::json;

fn main() -> Result<(), Box<dyn Error>> {
    let mut settings = Settings::default();
    let mut terms = Terms { agent_name: "unknown".into(), agent_version: "unknown".into(), ..Terms::default() };
    let mut arguments = std::env::args().skip(1);
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--trajectory" => terms.trajectory = arguments.next().map(Into::into),
            "--prices" => {
                let file = arguments.next().unwrap_or_default();
                settings.prices = settings.prices.overridden_by(file.as_ref()).map_err(|error| error.to_string())?;
            }
            model => settings.models.push(model.parse()?),
        }
    }
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    let lease = Gateway::new(settings, &|name| std::env::var(name).ok())?.lease(Some(listener), terms)?;
    writeln!(io::stdout(), "{}", json!({"url": url, "token": lease.token()}))?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let account = lease.close();
    let account = json!({"usage": account.usage, "ending": account.ending, "refusals": account.refusals});
    Ok(writeln!(io::stdout(), "{account}")?)
}
