//! Lays out paragraphs and tables within the page's width.

use std::collections::BTreeMap;

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Table, presets};
use rocetap_control::{Column as NameColumn, Name, Names, printable};
use rocetap_track::Endpoint;
use textwrap::{Options, WordSplitter};

use super::units::{ABSENT, count};

const WIDTH: usize = 100;
const LABEL_WIDTH: usize = 12;

/// A heading, and how to get a row's cell.
pub(super) type Column<T> = (&'static str, fn(&T) -> String);

pub(super) struct Layout<'a> {
    lines: Vec<String>,
    names: &'a Names,
    /// The named addresses that have been shown.
    legend: BTreeMap<Endpoint, Name<'a>>,
}

impl<'a> Layout<'a> {
    pub fn new(names: &'a Names) -> Self {
        Self { lines: Vec::new(), names, legend: BTreeMap::new() }
    }

    pub fn heading(&mut self, text: &str) {
        self.lines.push(String::new());
        self.wrap("", "", text);
    }

    pub fn field(&mut self, label: &str, text: &str) {
        self.wrap(&format!("  {label:LABEL_WIDTH$} "), &" ".repeat(LABEL_WIDTH + 3), text);
    }

    pub fn note(&mut self, text: &str) {
        self.wrap("  ", "  ", text);
    }

    pub fn omitted(&mut self, rows: u64) {
        if rows > 0 {
            self.note(&format!("and {} more; --json lists further rows", count(rows)));
        }
    }

    fn wrap(&mut self, first: &str, rest: &str, text: &str) {
        let options = Options::new(WIDTH).initial_indent(first).subsequent_indent(rest);
        let text = printable(text);
        let lines = textwrap::wrap(&text, options.word_splitter(WordSplitter::NoHyphenation));
        self.lines.extend(lines.into_iter().map(String::from));
    }

    pub fn host(&mut self, address: Endpoint) -> String {
        self.legend.extend(self.names.get(address).map(|name| (address, name)));
        self.names.label(address).map_or_else(|| address.to_string(), String::from)
    }

    /// A name that is no longer the address's is not in the legend, and so has the address beside it.
    pub fn host_then(&mut self, address: Endpoint, then: &Names) -> String {
        let now = self.names.get(address).unwrap_or_default();
        match then.get(address) {
            Some(Name { host: Some(host), nic, .. }) if (Some(host), nic) != (now.host, now.nic) => {
                format!("{host}{} ({address})", nic.map(|nic| format!("/{nic}")).unwrap_or_default())
            }
            _ => self.host(address),
        }
    }

    pub fn hosts(&mut self, src: Endpoint, dst: Endpoint, vni: Option<u32>, vlan: Option<u16>) -> String {
        format!("{} -> {}{}", self.host(src), self.host(dst), network(vni, vlan))
    }

    /// Columns that hold nothing are left out. Labels that do not fit get lines of their own.
    pub fn table<T>(&mut self, rows: &[(String, &T)], columns: &[Column<T>]) {
        self.table_keeping(rows, &[], columns);
    }

    /// Likewise, after the `kept` columns, in which a zero is news.
    pub fn table_keeping<T>(&mut self, rows: &[(String, &T)], kept: &[Column<T>], columns: &[Column<T>]) {
        let holds_something =
            |(_, cell): &&Column<T>| rows.iter().any(|(_, row)| ![ABSENT, "0"].contains(&&*cell(row)));
        let columns: Vec<_> = kept.iter().chain(columns.iter().filter(holds_something)).collect();
        let lines = |labelled: bool| {
            let mut table = plain_table();
            table.set_header([""].into_iter().chain(columns.iter().map(|(heading, _)| *heading)));
            for (label, row) in rows {
                let label = if labelled { label.clone() } else { String::new() };
                table.add_row([label].into_iter().chain(columns.iter().map(|(_, cell)| cell(row))));
            }
            table
                .column_iter_mut()
                .skip(1)
                .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
            render(table)
        };
        let labelled = lines(true);
        if labelled.iter().all(|line| textwrap::core::display_width(line) <= WIDTH) {
            return self.lines.extend(labelled);
        }
        let mut numbers = lines(false).into_iter();
        self.lines.extend(numbers.next());
        for ((label, _), line) in rows.iter().zip(numbers) {
            self.note(label);
            self.lines.push(line);
        }
    }

    pub fn finish(mut self) -> String {
        if !self.legend.is_empty() {
            let mut table = plain_table();
            table.set_content_arrangement(ContentArrangement::Dynamic).set_width(WIDTH as u16);
            let is_used = |&column: &NameColumn| self.legend.values().any(|name| name.part(column).is_some());
            let columns = Vec::from_iter(NameColumn::ALL.into_iter().filter(is_used));
            table.set_header(["address"].into_iter().chain(columns.iter().map(|column| column.heading())));
            for (address, name) in &self.legend {
                let parts = columns.iter().map(|&column| name.part(column).unwrap_or(ABSENT).to_owned());
                table.add_row([address.to_string()].into_iter().chain(parts));
            }
            // An address that was wrapped could be neither copied nor disguised.
            table.set_constraints([ColumnConstraint::ContentWidth]);
            self.heading("Names");
            self.lines.extend(render(table));
        }
        self.lines.iter().skip(1).flat_map(|line| [line.trim_end(), "\n"]).collect()
    }
}

/// What follows a pair's hosts.
pub(super) fn network(vni: Option<u32>, vlan: Option<u16>) -> String {
    vni.map(|vni| format!(" VNI {vni}")).or(vlan.map(|vlan| format!(" VLAN {vlan}"))).unwrap_or_default()
}

fn plain_table() -> Table {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    table
}

fn render(mut table: Table) -> Vec<String> {
    table.column_iter_mut().for_each(|column| _ = column.set_padding((2, 0)));
    table.lines().collect()
}
