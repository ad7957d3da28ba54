//! Questions about an image that only a sandbox of it can answer.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use sealrun_image::{Image, Options};
use sealrun_leaks::bytecode::{self, Comparison};
use sealrun_sandbox::{Capture, Command, Ending, Root, Sandbox, SandboxSpec, User};

use super::Builder;
use crate::Error;

const TIMEOUT: Duration = Duration::from_mins(1);
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

impl Builder<'_> {
    fn sandbox_of(self, image: &Image, options: &Options<'_>) -> Result<Sandbox, Error> {
        let root = Root { layers: &image.layers, name: &self.depot.deliver(self.store, image, options)? };
        Ok(self.backend.agent(&SandboxSpec { root, ..SandboxSpec::default() })?)
    }

    /// A user as the image's own files define it.
    pub(super) fn user_in(self, image: &Image, name: &str, options: &Options<'_>) -> Result<User, Error> {
        Ok(self.sandbox_of(image, options)?.user(name)?)
    }

    /// Has the image's own Python make the comparison. Returns its output, or `None` if it does not run.
    pub(super) fn compare_bytecode(
        self,
        image: &Image,
        comparison: &Comparison<'_>,
        scratch: &Path,
        options: &Options<'_>,
    ) -> Result<Option<String>, Error> {
        let mut sandbox = self.sandbox_of(image, options)?;
        sandbox.files().write(bytecode::REQUEST, &comparison.request(), 0o644)?;
        let mut env = BTreeMap::from([("PATH".into(), DEFAULT_PATH.into())]);
        env.extend(image.config.env.iter().cloned());
        let command = Command {
            argv: bytecode::argv(),
            env,
            workdir: "/".into(),
            user: User::root(),
            timeout: Some(TIMEOUT),
            spares_background: false,
        };
        let output = scratch.join("bytecode.txt");
        let capture = Capture::create(&output)?;
        let ending = sandbox.run(&command, &capture, self.cancel)?;
        capture.finish()?;
        let bytes = std::fs::read(&output).map_err(Error::io("read", &output))?;
        Ok((ending == Ending::Exited(0)).then(|| String::from_utf8_lossy(&bytes).into_owned()))
    }
}
