//! Keeps the layers in their order.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up.
const ORDER: [&str; 13] = [
    "config",
    "error",
    "metrics",
    "rope",
    "threads",
    "types",
    "disk",
    "state",
    "consensus",
    "requests",
    "routing",
    "edge",
    "node",
];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

#[test]
fn no_layer_imports_one_above_it() {
    let mut imports = 0;
    for (height, layer) in ORDER.into_iter().enumerate() {
        let files = sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join(layer)).into_iter();
        for file in files.filter(|it| it.exists() && !it.to_string_lossy().ends_with("tests.rs")) {
            for path in fs::read_to_string(&file).unwrap().split("crate::").skip(1) {
                let module = path.split(|it: char| !it.is_alphanumeric()).next().unwrap();
                assert!(ORDER[..=height].contains(&module), "{} uses {module:?}", file.display());
                imports += 1;
            }
        }
    }
    assert!(imports > 50, "{imports}");
}
