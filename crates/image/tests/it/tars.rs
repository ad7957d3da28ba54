//! Writes tars and image archives, including ones that no honest tool would.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

#[derive(Clone, Debug)]
pub(crate) struct Item {
    kind: EntryType,
    data: Vec<u8>,
    mode: u32,
    owner: u64,
    pax: Vec<(String, Vec<u8>)>,
}

impl Item {
    pub(crate) fn new(kind: EntryType, path: &str) -> Self {
        let mode = if kind.is_dir() { 0o755 } else { 0o644 };
        Self { kind, data: Vec::new(), mode, owner: 0, pax: Vec::new() }.pax("path", path)
    }

    pub(crate) fn file(path: &str, data: impl AsRef<[u8]>) -> Self {
        Self { data: data.as_ref().to_vec(), ..Self::new(EntryType::Regular, path) }
    }

    pub(crate) fn folder(path: &str) -> Self {
        Self::new(EntryType::Directory, path)
    }

    pub(crate) fn symlink(path: &str, target: &str) -> Self {
        Self::new(EntryType::Symlink, path).pax("linkpath", target)
    }

    pub(crate) fn hard_link(path: &str, target: &str) -> Self {
        Self::new(EntryType::Link, path).pax("linkpath", target)
    }

    /// `a/` is a directory, `a -> b` a symbolic link, `a => b` a hard link, and anything else a file.
    pub(crate) fn parse(text: &str) -> Self {
        match text.split(' ').collect::<Vec<_>>()[..] {
            [path, "->", target] => Self::symlink(path, target),
            [path, "=>", target] => Self::hard_link(path, target),
            _ if text.ends_with('/') => Self::folder(text),
            _ => Self::file(text, text),
        }
    }

    pub(crate) fn mode(self, mode: u32) -> Self {
        Self { mode, ..self }
    }

    pub(crate) fn owner(self, owner: u64) -> Self {
        Self { owner, ..self }
    }

    pub(crate) fn pax(mut self, key: &str, value: impl AsRef<[u8]>) -> Self {
        self.pax.push((key.to_owned(), value.as_ref().to_vec()));
        self
    }
}

pub(crate) fn tar(items: &[Item]) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for item in items {
        builder.append_pax_extensions(item.pax.iter().map(|(key, value)| (key.as_str(), &value[..]))).unwrap();
        let mut header = Header::new_ustar();
        header.set_entry_type(item.kind);
        header.set_mode(item.mode);
        header.set_uid(item.owner);
        header.set_gid(item.owner);
        header.set_mtime(1000);
        header.set_size(item.data.len() as u64);
        builder.append_data(&mut header, "see-pax", &item.data[..]).unwrap();
    }
    builder.into_inner().unwrap()
}

/// A tar of items in the notation of [`Item::parse`].
pub(crate) fn layer(items: &[&str]) -> Vec<u8> {
    tar(&items.iter().copied().map(Item::parse).collect::<Vec<_>>())
}

pub(crate) fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

pub(crate) fn config(layers: &[Vec<u8>]) -> String {
    let ids: Vec<_> = layers.iter().map(|layer| digest(layer)).collect();
    let settings = json!({ "Env": ["PATH=/bin", "A=b=c"], "User": "", "WorkingDir": "/tmp", "Entrypoint": null });
    json!({ "architecture": "amd64", "os": "linux", "config": settings, "rootfs": { "type": "layers", "diff_ids": ids } })
        .to_string()
}

/// The old layout of `docker save`.
pub(crate) fn docker_archive(layers: &[Vec<u8>]) -> Vec<u8> {
    let mut items = vec![Item::file("config.json", config(layers))];
    let names: Vec<_> = (0..layers.len()).map(|position| format!("{position}/layer.tar")).collect();
    for (position, layer) in layers.iter().enumerate() {
        items.push(match layers[..position].iter().position(|earlier| earlier == layer) {
            Some(earlier) => Item::symlink(&names[position], &format!("../{}", names[earlier])),
            None => Item::file(&names[position], layer),
        });
    }
    items.push(Item::file("manifest.json", json!([{ "Config": "config.json", "Layers": names }]).to_string()));
    tar(&items)
}

#[derive(Default)]
pub(crate) struct OciLayout(Vec<Item>);

impl OciLayout {
    /// Adds a blob and returns its descriptor.
    pub(crate) fn blob(&mut self, kind: &str, bytes: impl AsRef<[u8]>) -> Value {
        let (bytes, digest) = (bytes.as_ref(), digest(bytes.as_ref()));
        self.0.push(Item::file(&format!("blobs/{}", digest.replace(':', "/")), bytes));
        json!({ "mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": bytes.len() })
    }

    /// Adds an image of one layer, which is stored as `stored`.
    pub(crate) fn image(&mut self, layer: &[u8], stored: &[u8]) -> Value {
        let config = self.blob("config.v1+json", config(&[layer.to_vec()]));
        let manifest = json!({ "schemaVersion": 2, "config": config, "layers": [self.blob("layer.v1.tar", stored)] });
        self.blob("manifest.v1+json", manifest.to_string())
    }

    pub(crate) fn archive(mut self, images: &[Value]) -> Vec<u8> {
        self.0.push(Item::file("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#));
        self.0.push(Item::file("index.json", json!({ "schemaVersion": 2, "manifests": images }).to_string()));
        tar(&self.0)
    }
}
