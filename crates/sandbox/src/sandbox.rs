//! A running sandbox, on any back end.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::TcpListener;
use std::path::Path;

#[cfg(target_os = "linux")]
use crate::local;
use crate::{
    Baseline, Budget, Cancel, Capture, Changes, Command, Control, Ending, Error, Export, Exported, Files, Gap,
    GraderEnding, Port, Surveyor, Tap, User, VerdictAccess, remote, users,
};

/// Dropping it ends its processes and removes its files, and waits for both.
#[derive(Debug)]
pub struct Sandbox {
    files: Files,
    tests: Option<Files>,
    kind: Kind,
}

#[derive(Debug)]
enum Kind {
    #[cfg(target_os = "linux")]
    Local(Box<local::Sandbox>),
    Remote(remote::Sandbox),
}

macro_rules! either {
    ($kind:expr, $inner:ident => $call:expr) => {
        match $kind {
            #[cfg(target_os = "linux")]
            Kind::Local($inner) => $call,
            Kind::Remote($inner) => $call,
        }
    };
}

#[cfg(target_os = "linux")]
impl From<local::Sandbox> for Sandbox {
    fn from(sandbox: local::Sandbox) -> Self {
        let (files, tests) = sandbox.files();
        Self { files, tests, kind: Kind::Local(Box::new(sandbox)) }
    }
}

impl From<remote::Sandbox> for Sandbox {
    fn from(sandbox: remote::Sandbox) -> Self {
        let (files, tests) = sandbox.files();
        Self { files, tests, kind: Kind::Remote(sandbox) }
    }
}

impl Sandbox {
    #[cfg(target_os = "linux")]
    pub(crate) fn as_local(&mut self) -> &mut local::Sandbox {
        let Kind::Local(local) = &mut self.kind else { panic!("a grader joins a sandbox of its own back end") };
        local
    }

    pub(crate) fn as_remote(&self) -> Option<&remote::Sandbox> {
        match &self.kind {
            #[cfg(target_os = "linux")]
            Kind::Local(_) => None,
            Kind::Remote(remote) => Some(remote),
        }
    }

    /// Waits until the container is up. Whatever needs it waits by itself; this is for timing the start.
    pub fn wait_until_up(&mut self) -> Result<(), Error> {
        either!(&mut self.kind, sandbox => sandbox.wait_until_up())
    }

    /// One of the services beside this sandbox. Dropping it leaves the service running.
    pub fn service(&self, name: &str) -> Result<Self, Error> {
        let refusal = || Error::Provider {
            message: format!("this back end runs no service `{name}`"),
            hint: "use `--backend docker`".into(),
        };
        self.as_remote().ok_or_else(refusal)?.service(name).map(Self::from)
    }

    /// The root file system, without `/dev`, `/proc` and a grader's own folders.
    pub fn files(&self) -> &Files {
        &self.files
    }

    /// A grader's `/tests`.
    pub fn tests(&self) -> Option<&Files> {
        self.tests.as_ref()
    }

    /// Looks up `NAME`, `UID`, or either with `:GROUP`, in the sandbox's files as they are now.
    pub fn user(&self, wanted: &str) -> Result<User, Error> {
        let user = users::look_up(&self.files, wanted)?;
        #[cfg(target_os = "linux")]
        if let Kind::Local(local) = &self.kind {
            return local.admit(user);
        }
        Ok(user)
    }

    /// Runs a command with no input, and both output streams in `output`. It returns as soon as the command itself
    /// ends: processes that it left in the background run on, and their output is still captured.
    ///
    /// A command that cannot start is [`Error::Launch`]. After any other error, drop the sandbox.
    pub fn run(&mut self, command: &Command, output: &Capture, cancel: &Cancel) -> Result<Ending, Error> {
        self.run_controlled(command, Control { input: &[], stop: &|| false }, output, cancel)
    }

    /// As [`Sandbox::run`], with input and a way to end it.
    pub fn run_controlled(
        &mut self,
        command: &Command,
        control: Control<'_>,
        output: &Capture,
        cancel: &Cancel,
    ) -> Result<Ending, Error> {
        either!(&mut self.kind, sandbox => sandbox.run_controlled(command, control, output, cancel))
    }

    /// As [`Sandbox::run`], for a grader's script. Its output is `/logs/verifier/test-stdout.txt` while it runs, and
    /// reaches `output` when it has ended.
    ///
    /// # Panics
    /// If this is no grader's sandbox.
    pub fn run_grader(
        &mut self,
        command: &Command,
        access: VerdictAccess,
        output: &Capture,
        cancel: &Cancel,
    ) -> Result<GraderEnding, Error> {
        either!(&mut self.kind, sandbox => sandbox.run_grader(command, access, output, cancel))
    }

    /// Whether setuid bits and file capabilities give nothing here to a command of this user's, or to what it starts.
    /// That is so for root in a shared grader: a program that it runs as another user could else become root again.
    pub fn ignores_setuid(&self, user: &User) -> bool {
        user.uid == 0 && either!(&self.kind, sandbox => sandbox.is_shared_grader())
    }

    /// Starts an image's entry point and leaves it running. It must be the first command.
    ///
    /// On `local` it is PID 1 for all later commands, and as in Docker they are killed if it ends. The sandbox lives on.
    pub fn start_entry_point(&mut self, command: &Command, output: &Capture) -> Result<(), Error> {
        either!(&mut self.kind, sandbox => sandbox.start_entry_point(command, output))
    }

    /// How the entry point ended. `None` if it runs, if there is none, or if sealrun itself has ended it.
    pub fn entry_point_ending(&mut self) -> Result<Option<Ending>, Error> {
        either!(&mut self.kind, sandbox => sandbox.entry_point_ending())
    }

    /// Runs a command that reads this process's input and writes to `screen`, until it ends.
    pub fn interact(&mut self, command: &Command, screen: &mut dyn Write, cancel: &Cancel) -> Result<Ending, Error> {
        either!(&mut self.kind, sandbox => sandbox.interact(command, screen, cancel))
    }

    /// False if it is closed for its whole life, as a pod is unless all its phases are public.
    pub fn can_open(&self) -> bool {
        self.as_remote().is_none_or(remote::Sandbox::can_open)
    }

    /// Opens or closes the way out. A sandbox starts with none, and can never reach the host's loopback.
    pub fn set_outbound(&mut self, open: bool) -> Result<(), Error> {
        either!(&mut self.kind, sandbox => sandbox.set_outbound(open))
    }

    /// A listener by which this process can serve a sandbox that has no network, and its port on the sandbox's
    /// loopback: this one if it is free, and else any.
    pub fn listen(&mut self, port: u16) -> Result<(TcpListener, Port), Error> {
        either!(&mut self.kind, sandbox => sandbox.listen(port))
    }

    pub fn listening_ports(&mut self) -> Result<BTreeSet<u16>, Error> {
        either!(&mut self.kind, sandbox => sandbox.listening_ports())
    }

    pub fn tap(&mut self) -> Result<Tap, Error> {
        either!(&mut self.kind, sandbox => sandbox.tap())
    }

    /// Whether further commands can run. Reaching a limit can end a whole `local` sandbox; its files stay. Any other
    /// kind takes its files along when it ends, which is an error. So is, on every back end, a first process that was
    /// killed or stopped from outside: [`Error::Gone`], without `out_of_memory`.
    pub fn is_alive(&mut self) -> Result<bool, Error> {
        either!(&mut self.kind, sandbox => sandbox.is_alive())
    }

    /// For how long its engine or cluster has been away, in all. Its commands' time limits ran on meanwhile.
    pub fn time_out_of_reach(&self) -> std::time::Duration {
        self.as_remote().map(remote::Sandbox::time_out_of_reach).unwrap_or_default()
    }

    /// A sentence for each Compose service that has ended in failure. It fails if one was removed.
    pub fn failed_services(&self) -> Result<Vec<String>, Error> {
        self.as_remote().map_or(Ok(Vec::new()), remote::Sandbox::failed_services)
    }

    /// How many processes that commands started are still alive.
    pub fn processes(&mut self) -> Result<usize, Error> {
        either!(&mut self.kind, sandbox => sandbox.processes())
    }

    /// Ends every process that commands started. The files stay, and further commands can run.
    pub fn kill_processes(&mut self) -> Result<(), Error> {
        either!(&mut self.kind, sandbox => sandbox.kill_processes())
    }

    /// What each of its processes is doing.
    pub fn process_list(&self) -> Result<Vec<crate::Process>, Error> {
        either!(&self.kind, sandbox => sandbox.process_list())
    }

    /// Whether `/dev/shm` holds anything. It is no part of [`Sandbox::changes`].
    pub fn has_memory_files(&self) -> bool {
        either!(&self.kind, sandbox => sandbox.has_memory_files())
    }

    /// Whether a process here has been killed because the memory limit was reached.
    pub fn ran_out_of_memory(&self) -> bool {
        self.memory_kills() > 0
    }

    /// How many processes here have been killed for want of memory since the sandbox started. Compare two counts to
    /// tell one step's kills from an earlier one's.
    pub fn memory_kills(&self) -> u64 {
        either!(&self.kind, sandbox => sandbox.memory_kills())
    }

    /// Whether this grader had to end the agent's processes, because they went on filling its storage.
    pub fn stopped_the_agent(&self) -> bool {
        either!(&self.kind, sandbox => sandbox.stopped_the_agent())
    }

    /// Whether this grader works on a copy of the agent's files, and may have read it while it was out of date.
    pub fn saw_a_stale_copy(&self) -> Result<bool, Error> {
        self.as_remote().map_or(Ok(false), remote::Sandbox::saw_a_stale_copy)
    }

    /// A protection that turned out not to hold on the machine where this grader runs.
    pub fn late_gap(&self) -> Option<Gap> {
        self.as_remote()?.is_exposed().then(Gap::grader_signals)
    }

    /// Marks the present state, so that [`Sandbox::changes`] can tell what came after.
    pub fn baseline(&self) -> Result<Baseline, Error> {
        either!(&self.kind, sandbox => sandbox.baseline())
    }

    /// Lists what differs from the image, and copies the files into the host's folder `copies`.
    pub fn changes(&self, baseline: &Baseline, copies: &Path, budget: Budget) -> Result<Changes, Error> {
        either!(&self.kind, sandbox => sandbox.changes(baseline, copies, budget))
    }

    /// Copies a file or tree to the host, without setuid bits, special files or links that lead elsewhere.
    pub fn export(&self, request: &Export<'_>, budget: &mut Budget) -> Result<Exported, Error> {
        either!(&self.kind, sandbox => sandbox.export(request, budget))
    }

    /// Visits every file that the user can reach, those in `/dev/shm` too.
    pub fn survey(&self, user: &User, visit: &mut Surveyor<'_>) -> Result<(), Error> {
        self.files.survey(Path::new("/"), user, visit)?;
        either!(&self.kind, sandbox => sandbox.survey_memory_files(user, visit))
    }

    /// Makes a grader's `/logs/verifier` this user's alone.
    pub fn give_verdict_folder_to(&self, user: &User) -> Result<(), Error> {
        either!(&self.kind, sandbox => sandbox.give_verdict_folder_to(user))
    }

    /// Copies the regular files of a grader's `/logs/verifier` into the host's folder `copy`. Entries are named from
    /// that folder. The files named in `first` come before the rest, so that no budget crowds them out.
    pub fn export_verdict_folder(
        &self,
        copy: &Path,
        first: &dyn Fn(&Path) -> bool,
        budget: Budget,
    ) -> Result<Exported, Error> {
        either!(&self.kind, sandbox => sandbox.export_verdict_folder(copy, first, budget))
    }

    /// The space that the sandbox's writes take.
    pub fn storage_used(&self) -> u64 {
        either!(&self.kind, sandbox => sandbox.storage_used())
    }

    /// Ends a grader that has run, with all that it started, so that the agent's sandbox can be used again.
    pub fn dismiss(mut self) {
        match &mut self.kind {
            #[cfg(target_os = "linux")]
            Kind::Local(local) => local.end_strays(),
            Kind::Remote(remote) => remote.hang_up(),
        }
    }

    /// Ends every process now, without waiting for the clean-up.
    pub fn hang_up(&self) {
        either!(&self.kind, sandbox => sandbox.hang_up());
    }
}
