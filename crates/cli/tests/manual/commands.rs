//! The command reference, made from the programs' help texts.

use std::collections::BTreeMap;
use std::process::Command;
use std::{env, fs};

use crate::{in_repository, programs};

/// An option that this many commands describe alike is listed only once.
const SHARED_FROM: usize = 3;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct HelpItem {
    /// Such as `--size <N>` or `<VOLUME>`.
    syntax: String,
    meaning: String,
}

impl HelpItem {
    fn name(&self) -> &str {
        self.syntax.split(' ').next().unwrap()
    }

    fn bullet(&self) -> String {
        // Markdown viewers take text between two dollar signs for a formula.
        format!("- `{}`: {}\n", self.syntax, self.meaning.replace('$', r"\$"))
    }
}

#[derive(Default)]
struct HelpPage {
    command: String,
    about: String,
    usage: String,
    items: Vec<HelpItem>,
    subcommands: Vec<String>,
    remarks: Vec<String>,
}

impl HelpPage {
    fn read(command: &str) -> Self {
        let mut words = command.split(' ');
        let program = programs().join(words.next().unwrap());
        let output = Command::new(program).args(words).arg("-h").output().unwrap();
        assert!(output.status.success(), "{command} -h failed");
        let help = String::from_utf8(output.stdout).unwrap();
        let mut paragraphs = help.trim_end().split("\n\n");
        let about = paragraphs.next().unwrap().to_owned();
        let mut page = Self { command: command.to_owned(), about, ..Self::default() };
        for paragraph in paragraphs {
            if let Some(usage) = paragraph.strip_prefix("Usage: ") {
                page.usage = usage.lines().map(str::trim).collect::<Vec<_>>().join("\n");
                continue;
            }
            match paragraph.split_once(":\n") {
                Some(("Examples", _)) => {}
                Some(("Commands", rows)) => {
                    let names = rows.lines().map(|row| item(row).syntax);
                    page.subcommands.extend(names.filter(|name| name != "help"));
                }
                Some((_, rows)) => page.items.extend(rows.lines().map(item)),
                None => page.remarks.push(paragraph.to_owned()),
            }
        }
        page.items.retain(|item| !["-h,", "-V,"].contains(&item.name()));
        page
    }

    /// The pages of the commands that can be run, at or below this one.
    fn leaves(self) -> Vec<Self> {
        if self.subcommands.is_empty() {
            return vec![self];
        }
        let below = |name| Self::read(&format!("{} {name}", self.command)).leaves();
        self.subcommands.iter().flat_map(below).collect()
    }

    fn section(&self, shared: &[HelpItem]) -> String {
        let Self { command, about, usage, .. } = self;
        let mut text = format!("\n## {command}\n\n{about}.\n\n```text\n{usage}\n```\n");
        let (common, own): (Vec<_>, Vec<_>) = self.items.iter().partition(|it| shared.contains(it));
        if !own.is_empty() {
            text.push('\n');
            text.extend(own.into_iter().map(HelpItem::bullet));
        }
        let options = common.into_iter().map(HelpItem::name).filter(|name| name.starts_with('-'));
        let options: Vec<_> = options.map(|name| format!("`{name}`")).collect();
        if !options.is_empty() {
            text += &format!("\n[Shared](#shared-options): {}\n", options.join(", "));
        }
        text
    }
}

fn item(row: &str) -> HelpItem {
    let (syntax, meaning) = row.trim().split_once("  ").unwrap_or_else(|| panic!("bad row: {row}"));
    HelpItem { syntax: syntax.to_owned(), meaning: meaning.trim().to_owned() }
}

/// At most one meaning for each name, the commonest, so that a name alone can refer to it.
fn shared_items(pages: &[HelpPage]) -> Vec<HelpItem> {
    let mut uses = BTreeMap::<_, usize>::new();
    for item in pages.iter().flat_map(|page| &page.items) {
        *uses.entry(item).or_default() += 1;
    }
    let mut uses: Vec<_> = uses.into_iter().filter(|&(_, count)| count >= SHARED_FROM).collect();
    uses.sort_by_key(|&(_, count)| count);
    let by_name: BTreeMap<_, _> = uses.into_iter().map(|(item, _)| (item.name(), item)).collect();
    by_name.into_values().cloned().collect()
}

fn reference() -> String {
    let top = HelpPage::read("flexcrypt");
    let remarks = top.remarks.join("\n\n");
    let mut pages = top.leaves();
    pages.push(HelpPage::read("flexcrypt-nbd"));
    let shared = shared_items(&pages);
    let mut text = format!(
        "# Commands\n\nThis page is generated from the programs' `--help`. \
         [Volumes](volumes.md) has the rules that all commands follow.\n\n\
         {remarks}\n\n## Shared options\n\n"
    );
    text.extend(shared.iter().map(HelpItem::bullet));
    text.extend(pages.iter().map(|page| page.section(&shared)));
    text
}

#[test]
fn the_command_reference_matches_the_programs() {
    let (path, generated) = (in_repository("docs/reference/commands.md"), reference());
    if env::var_os("UPDATE_SNAPSHOTS").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    let is_current = fs::read_to_string(&path).unwrap() == generated;
    assert!(is_current, "{path:?} is out of date; run this test with UPDATE_SNAPSHOTS=1");
}
