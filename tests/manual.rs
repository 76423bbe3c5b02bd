//! The manual keeps up with the code. Its samples run as doctests, which `src/lib.rs` lists.
#![cfg(not(fastbox_loom))]

use std::fs;
use std::io::Write;
use std::path::Path;

use fastbox::Config;

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{path}: {error}"))
}

fn files_under(folder: impl AsRef<Path>, extension: &str) -> Vec<String> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| match path.extension() {
            _ if path.is_dir() => files_under(path, extension),
            Some(own) if own == extension => vec![path.display().to_string()],
            _ => Vec::new(),
        })
        .collect()
}

fn pages() -> Vec<String> {
    files_under("docs", "md").into_iter().chain(["README.md".to_owned()]).collect()
}

/// The cells of the first table row that starts with `name` as code.
#[track_caller]
fn row<'a>(page: &'a str, name: &str) -> Vec<&'a str> {
    let row = page.lines().find(|line| line.starts_with(&format!("| `{name}` |")));
    let Some(row) = row else { panic!("the page has no row for {name}") };
    row.split('|').skip(1).map(|cell| cell.trim().trim_matches('`')).collect()
}

#[test]
fn the_samples_of_every_page_are_run() {
    let root = read("src/lib.rs");
    for page in pages() {
        let is_listed = root.contains(&format!("_page: \"{page}\","));
        assert!(is_listed, "add `NAME_page: \"{page}\",` to `manual!` in src/lib.rs");
        for fence in read(&page).lines().filter(|line| line.trim_start().starts_with("```")) {
            assert!(!fence.contains("ignore") && !fence.contains("no_run"), "{page} has {fence}");
        }
    }
}

#[test]
fn the_index_lists_every_page() {
    let index = read("docs/README.md");
    for page in files_under("docs", "md").iter().filter(|page| *page != "docs/README.md") {
        let link = format!("]({})", page.strip_prefix("docs/").unwrap());
        assert!(index.contains(&link), "add {page} to docs/README.md");
    }
}

/// What follows the `#` in a link to this heading, by GitHub's rule.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|c| c.is_alphanumeric() || matches!(c, '-' | '_')).collect()
}

#[test]
fn every_link_leads_somewhere() {
    // Links lead to files that the crate's package leaves out.
    if !Path::new("CONTRIBUTING.md").exists() {
        let line = b"NOT TRIED: the links of the manual: this is not a whole checkout\n";
        return std::io::stderr().write_all(line).unwrap();
    }
    let others = ["CONTRIBUTING.md", "benches/README.md"].map(str::to_owned);
    for page in pages().into_iter().chain(others) {
        let text = read(&page);
        let prose = text.split("```").step_by(2);
        let links = prose.flat_map(|part| part.split("](").skip(1));
        for link in links.filter_map(|rest| Some(rest.split_once(')')?.0)) {
            if link.contains("://") {
                continue;
            }
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let page = Path::new(&page);
            let path = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
            assert!(path.exists(), "{} links to {link}, which does not exist", page.display());
            if !wanted.is_empty() {
                let target = fs::read_to_string(path).unwrap();
                let mut headings = target.lines().filter(|line| line.starts_with('#'));
                let is_there = headings.any(|heading| anchor(heading) == wanted);
                assert!(is_there, "{} links to {link}, which is no heading", page.display());
            }
        }
    }
}

#[test]
fn every_option_is_listed() {
    let (page, code) = (read("docs/reference/options.md"), read("src/config.rs"));
    let setters: Vec<_> = (code.lines())
        .filter_map(|line| Some(line.trim().strip_prefix("pub fn ")?.split_once("(mut self")?.0))
        .collect();
    assert!(setters.contains(&"timeout"));
    setters.iter().for_each(|setter| drop(row(&page, setter)));
}

#[test]
fn every_variable_is_listed_with_its_default() {
    let page = read("docs/reference/options.md");
    for setting in Config::new().settings().unwrap() {
        let option = setting.variable().strip_prefix("FASTBOX_").unwrap().to_lowercase();
        let cells = row(&page, &option);
        assert_eq!(cells[1], setting.variable());
        let in_bytes = [("K", 10), ("M", 20), ("G", 30)].into_iter().find_map(|(unit, shift)| {
            Some((cells[2].strip_suffix(unit)?.parse::<u64>().ok()? << shift).to_string())
        });
        // The FIFO's default follows the machine.
        if setting.is_default() && option != "fifo_size" {
            assert_eq!(in_bytes.as_deref().unwrap_or(cells[2]), setting.value(), "{option}");
        }
    }
    // Those that are no options stand in the code as they are.
    let code: String = files_under("src", "rs").iter().map(|path| read(path)).collect();
    let names: Vec<_> = (code.split('"'))
        .filter(|text| text.starts_with("FASTBOX_"))
        .filter(|text| text.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_'))
        .collect();
    assert!(names.contains(&"FASTBOX_RANK"));
    for name in names {
        assert!(page.contains(&format!("`{name}`")), "docs/reference/options.md lacks {name}");
    }
}

#[test]
fn every_kind_of_error_is_listed_with_a_cause_and_a_cure() {
    let (page, code) = (read("docs/reference/errors.md"), read("src/error.rs"));
    let body = code.split_once("pub enum ErrorKind {").unwrap().1.split_once("\n}").unwrap().0;
    let kinds: Vec<_> = (body.lines().map(str::trim))
        .filter(|line| !line.starts_with("//"))
        .filter_map(|line| line.strip_suffix(','))
        .collect();
    assert!(kinds.contains(&"PeerDied"));
    for kind in kinds {
        assert!(row(&page, kind).iter().filter(|cell| !cell.is_empty()).count() >= 3, "{kind}");
    }
}
