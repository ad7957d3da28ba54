//! An image: the configuration document that is stored, and the unpacked form that callers get.
//!
//! An image's id is the digest of its OCI configuration, as in Docker. Stand-ins are named in a label there, so the
//! id covers them and no stand-in can pass for the real image.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use sealrun_host::Lock;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::builder::StoredImage;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::manifest::architecture;

const STAND_INS_LABEL: &str = "sealrun.stand-ins";
const PRIVATE_LABEL: &str = "sealrun.private";

/// An unpacked image. Its layers stay on disk while any clone lives.
#[derive(Clone, Debug)]
pub struct Image {
    /// `sha256:…`
    pub id: String,
    /// Folders to mount with overlayfs and `userxattr`: absolute, bottom first, distinct, and at least one.
    pub layers: Vec<PathBuf>,
    pub config: Config,
    /// The arguments that follow the entry point, unless others are given.
    pub command: Vec<String>,
    /// An image that buildah built has it only when it is found by its Dockerfile, and not by its id.
    pub health_check: Option<crate::HealthCheck>,
    /// The paths of its `VOLUME` instructions, which its layers may lack.
    pub volumes: Vec<String>,
    /// The names of the stand-in images that this one is, or is built on.
    pub stand_ins: Vec<String>,
    /// It holds someone's own code, and must never be sent to a registry.
    pub private: bool,
    /// True if nothing had to be pulled or built.
    pub cached: bool,
    pub(crate) stored: Arc<StoredImage>,
    pub(crate) _lease: Arc<Lock>,
}

impl Image {
    pub fn stored(&self) -> &StoredImage {
        &self.stored
    }
}

/// How an image asks to be run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    pub env: Vec<(String, String)>,
    pub user: Option<String>,
    pub workdir: Option<String>,
    pub entrypoint: Vec<String>,
}

/// An OCI image configuration. Fields that we do not know are kept.
#[derive(Clone)]
pub(crate) struct Document {
    bytes: Vec<u8>,
    /// The `config` object.
    pub(crate) settings: Value,
    /// The digests of the uncompressed layers, bottom first.
    pub(crate) layers: Vec<Digest>,
}

impl Document {
    pub(crate) fn parse(bytes: Vec<u8>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Fields {
            config: Option<serde_json::Map<String, Value>>,
            rootfs: RootFs,
        }
        #[derive(Deserialize)]
        struct RootFs {
            diff_ids: Option<Vec<Digest>>,
        }
        let fields: Fields = serde_json::from_slice(&bytes)
            .map_err(|error| Error::BadImage(format!("its configuration is malformed: {error}")))?;
        let settings = Value::Object(fields.config.unwrap_or_default());
        Ok(Self { bytes, settings, layers: fields.rootfs.diff_ids.unwrap_or_default() })
    }

    /// A configuration with no history and no dates, so that equal contents get equal ids.
    pub(crate) fn new(settings: Value, layers: Vec<Digest>) -> Self {
        // Written out by hand: the key order of `json!` depends on which features of serde_json are on.
        let bytes = format!(
            r#"{{"architecture":"{}","config":{settings},"os":"linux","rootfs":{{"diff_ids":{},"type":"layers"}}}}"#,
            architecture(),
            json!(layers)
        );
        Self { bytes: bytes.into_bytes(), settings, layers }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn id(&self) -> Digest {
        Digest::of(&self.bytes)
    }

    pub(crate) fn stand_ins(&self) -> Vec<String> {
        let label = self.settings["Labels"][STAND_INS_LABEL].as_str().unwrap_or_default();
        label.split_whitespace().map(str::to_owned).collect()
    }

    pub(crate) fn with_stand_ins(self, names: impl IntoIterator<Item = String>) -> Self {
        let names: BTreeSet<_> = names.into_iter().chain(self.stand_ins()).collect();
        if names.is_empty() {
            return self;
        }
        self.labelled(STAND_INS_LABEL, &Vec::from_iter(names).join(" "))
    }

    pub(crate) fn is_private(&self) -> bool {
        !self.settings["Labels"][PRIVATE_LABEL].is_null()
    }

    pub(crate) fn into_private(self) -> Self {
        self.labelled(PRIVATE_LABEL, "true")
    }

    fn labelled(mut self, label: &str, value: &str) -> Self {
        if !self.settings["Labels"].is_object() {
            self.settings["Labels"] = json!({});
        }
        self.settings["Labels"][label] = value.into();
        Self::new(self.settings, self.layers)
    }

    /// The environment, as `NAME=value`.
    pub(crate) fn env(&self) -> Vec<String> {
        self.strings("Env")
    }

    pub(crate) fn config(&self) -> Config {
        let text = |key: &str| self.settings[key].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let pair = |entry: &String| entry.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
        Config {
            env: self.env().iter().filter_map(pair).collect(),
            user: text("User"),
            workdir: text("WorkingDir"),
            entrypoint: self.strings("Entrypoint"),
        }
    }

    pub(crate) fn strings(&self, key: &str) -> Vec<String> {
        self.settings[key].as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
    }
}
