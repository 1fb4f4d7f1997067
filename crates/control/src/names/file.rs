//! Reads the names file: a table with a column of addresses, as a spreadsheet or a person saves it.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;

use csv::StringRecord;
use ipnet::IpNet;
use rocetap_wire::Endpoint;

use super::{Column, Fields, Names, table};
use crate::{Error, printable, read_text, with_unix_lines};

pub(super) const MAX_FILE_LEN: u64 = 16 << 20;
const MAX_ADDRESSES: usize = 1 << 18;
const MAX_NAME_CHARS: usize = 253;

/// Headings, without case, spaces or punctuation. Where a file has several of a kind, the first here counts.
const ADDRESS_HEADINGS: &[&str] =
    &["address", "ip", "ipaddress", "prefix", "subnet", "cidr", "gid", "portguid", "guid", "lid"];

fn headings(column: Column) -> &'static [&'static str] {
    match column {
        Column::Host => &["host", "hostname", "node", "name", "server", "servername"],
        Column::Nic => &["nic", "nicname", "hca", "rdmadevice", "ibdev", "interface", "netdev", "device"],
        Column::Rail => &["rail", "railname", "railid"],
        Column::Switch => &["switch", "switchname", "leaf", "leafswitch", "tor", "torswitch"],
        Column::Port => &["switchport", "leafport", "torport", "switchinterface", "port"],
        Column::Rack => &["rack", "rackname", "rackid"],
        Column::Job => &["job", "jobname", "jobid"],
    }
}

/// Inventories repeat the columns of the cabling, and list a bonded NIC once for each of its ports. There the
/// first column and the first value count, where any other column would be refused as ambiguous.
fn is_cabling(column: Column) -> bool {
    matches!(column, Column::Nic | Column::Rail | Column::Switch | Column::Port)
}

impl Names {
    pub fn load(path: &Path) -> Result<Self, Error> {
        read_text(path, MAX_FILE_LEN)
            .map_err(|error| error.to_string())
            .and_then(|text| Self::parse(&text))
            .map_err(|cause| Error::Names { path: path.into(), cause })
    }

    /// The text of a names file. An error gives the line and the remedy.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (names, passed_over) = Self::read(text)?;
        passed_over.inspect(|passed_over| tracing::warn!("{passed_over}"));
        Ok(names)
    }

    /// With a warning about the cells that it passed over.
    pub(super) fn read(text: &str) -> Result<(Self, Option<String>), String> {
        let text = with_unix_lines(text);
        // A row of cabling alone can stand above the real header.
        let with =
            |is_enough: fn(Column) -> bool| table::read(&text, move |row| Header::find(row, is_enough));
        let (header, rows) = with(|column| !is_cabling(column))
            .or_else(|| with(|_| true))
            .ok_or("no header found; start the file with a line such as address,host,nic,job")?;
        let (header, mut by_prefix) = (header?, HashMap::new());
        let (mut first_passed_over, mut cells_passed_over) = (None, 0);
        for row in rows {
            let at_line = |cause| format!("line {}: {cause}", table::line(&text, &row));
            for cause in header.add(&row, &mut by_prefix).map_err(at_line)? {
                first_passed_over.get_or_insert_with(|| at_line(cause));
                cells_passed_over += 1;
            }
        }
        let warning = |first| {
            format!("passed over {cells_passed_over} of the names file's cells; the first is on {first}")
        };
        Ok((Self::new(by_prefix), first_passed_over.map(warning)))
    }
}

fn heading(cell: &str) -> String {
    cell.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

struct Header {
    address: usize,
    /// The addresses are LIDs, so bare numbers will do.
    lists_lids: bool,
    /// Each with its position.
    columns: Vec<(Column, usize)>,
    width: usize,
}

impl Header {
    fn find(row: &StringRecord, is_enough: fn(Column) -> bool) -> Option<Result<Self, String>> {
        let found: Vec<_> = row.iter().map(heading).collect();
        let position = |known: &[&str]| known.iter().find_map(|known| found.iter().position(|h| h == known));
        let address = position(ADDRESS_HEADINGS)?;
        let columns: Vec<_> = Column::ALL
            .into_iter()
            .filter_map(|column| Some((column, position(headings(column))?)))
            .collect();
        columns.iter().find(|(column, _)| is_enough(*column))?;
        let unique = columns.iter().filter(|(column, _)| !is_cabling(*column)).map(|&(_, at)| at);
        Some(match unique.chain([address]).find(|&at| found[at + 1..].contains(&found[at])) {
            Some(at) => Err(format!("two columns are headed {:?}; remove one", found[at])),
            None => Ok(Self { address, lists_lids: found[address] == "lid", columns, width: row.len() }),
        })
    }

    /// Gives what is wrong with each cell that it passed over.
    fn add(&self, row: &StringRecord, by_prefix: &mut HashMap<IpNet, Fields>) -> Result<Vec<String>, String> {
        let cell = |at: usize| row.get(at).unwrap_or_default();
        let address = cell(self.address);
        let is_comment = row.iter().find(|cell| !cell.is_empty()).is_none_or(|first| first.starts_with('#'));
        let lid = || prefix(&format!("lid:{address}")).filter(|_| self.lists_lids);
        let prefix = match prefix(address).or_else(lid) {
            Some(prefix) if !cell(0).starts_with('#') => prefix,
            _ if is_comment || ADDRESS_HEADINGS.contains(&&*heading(address)) => return Ok(Vec::new()),
            _ => {
                let shown: String = address.chars().take(60).collect();
                return Err(format!(
                    "{shown:?} is not an address, a prefix, a GUID or a LID such as lid:5; correct it, or start the line with #"
                ));
            }
        };
        if row.iter().skip(self.width).any(|cell| !cell.is_empty()) {
            return Err(
                "more cells than headings; put quotes around a name that holds the separator".to_owned()
            );
        }
        let (known, mut passed_over) = (by_prefix.entry(prefix).or_default(), Vec::new());
        for &(column, at) in self.columns.iter().filter(|&&(_, at)| !cell(at).is_empty()) {
            match merge(&mut known[column as usize], cell(at))
                .map_err(|cause| format!("{} {cause}", shown(prefix)))
            {
                Err(cause) if is_cabling(column) => passed_over.push(cause),
                merged => merged?,
            }
        }
        if by_prefix.len() > MAX_ADDRESSES {
            return Err(format!("more than {MAX_ADDRESSES} addresses; name prefixes instead"));
        }
        Ok(passed_over)
    }
}

fn merge(known: &mut Option<Box<str>>, cell: &str) -> Result<(), String> {
    if cell.chars().count() > MAX_NAME_CHARS || cell.lines().skip(1).any(holds_address) {
        return Err(format!("has a name past {MAX_NAME_CHARS} characters or an open quote; correct it"));
    }
    let name = printable(cell);
    let first = known.get_or_insert_with(|| name.as_str().into());
    if **first != name {
        return Err(format!("is called both {first:?} and {name:?}; remove one"));
    }
    Ok(())
}

fn shown(prefix: IpNet) -> String {
    let host = Endpoint::from(prefix.addr());
    host.lid().map_or(prefix.to_string(), |_| host.to_string())
}

/// Inside a cell, this is a row that an open quote has swallowed.
fn holds_address(line: &str) -> bool {
    line.split(table::SEPARATORS.map(char::from)).any(|cell| prefix(cell).is_some())
}

/// Mapped IPv4 addresses, as `show_gids` prints them, are the IPv4 addresses.
fn prefix(cell: &str) -> Option<IpNet> {
    let cell = cell.trim_matches(['"', '\'']);
    let prefix =
        cell.parse::<IpNet>().or_else(|_| cell.parse::<Endpoint>().map(|host| host.ip().into())).ok()?;
    match (prefix.addr().to_canonical(), prefix) {
        (v4 @ IpAddr::V4(_), IpNet::V6(_)) => IpNet::new(v4, prefix.prefix_len().checked_sub(96)?).ok(),
        _ => Some(prefix),
    }
    .map(|prefix| prefix.trunc())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::Name;

    const CLEAN: &str =
        "address,host,rack,job\n192.0.2.0/24,,r1,train\n192.0.2.1,gpu-é,,eval\n2001:db8::/32,,r2,\n";

    fn names(text: &str) -> Names {
        Names::parse(text).unwrap()
    }

    #[test]
    fn each_part_comes_from_the_longest_prefix_that_has_it() {
        let names = names(CLEAN);
        let get = |address: &str| names.get(address.parse().unwrap());
        let subnet = Name { rack: Some("r1"), job: Some("train"), ..Name::default() };
        assert_eq!(get("192.0.2.1"), Some(Name { host: Some("gpu-é"), job: Some("eval"), ..subnet }));
        assert_eq!(get("192.0.2.9"), Some(subnet));
        assert_eq!(get("2001:db8::1").unwrap().rack, Some("r2"));
        assert_eq!(get("192.0.3.1"), None);
    }

    #[test]
    fn files_as_people_save_them_read_like_the_clean_one() {
        let typed = "Host list, March\n\n Job ; IP Address ;Rack;Notes;HOSTNAME\ntrain;192.0.2.7/24;r1\n;;;;\n\
            # spare\neval;::ffff:c000:201;;\"a;b\";gpu-é\n;2001:DB8::/32;r2;;;";
        for text in [typed, &CLEAN.replace(',', "\t"), &CLEAN.replace('\n', "\r"), &CLEAN.repeat(2)] {
            assert_eq!(names(text), names(CLEAN), "{text}");
        }
        assert_eq!(names(&CLEAN.replacen("host", "Server", 1)), names(CLEAN));
    }

    #[test]
    fn the_cabling_is_read_under_its_usual_headings() {
        let clean = names("address,nic,rail,switch,port\n192.0.2.1,mlx5_3,3,leaf-3,swp7\n");
        let expected = [None, Some("mlx5_3"), Some("3"), Some("leaf-3"), Some("swp7"), None, None];
        assert_eq!(clean.get("192.0.2.1".parse().unwrap()).unwrap().parts(), expected);
        for header in ["IP,Interface,Rail ID,Leaf,Switch port,Port", "ip,HCA,rail,ToR,tor_port,device"] {
            assert_eq!(names(&format!("{header}\n192.0.2.1,mlx5_3,3,leaf-3,swp7,1\n")), clean, "{header}");
        }
    }

    #[test]
    fn the_first_of_repeated_or_conflicting_cabling_counts() {
        let text = format!(
            "Subnet,Port\nip,host,switch,port,switch,port,device\n192.0.2.1,a,s1,p1,s2,p2,{}\n192.0.2.1,a,s3,p3,,\n",
            "x".repeat(254)
        );
        assert_eq!(names(&text), names("ip,host,switch,port\n192.0.2.1,a,s1,p1\n"));
    }

    #[test]
    fn the_header_decides_the_separator() {
        for text in [
            "prefix rack\n10.0.0.0/24 r1\n10.0.1.0/24 r2\n",
            "Racks, March\n\nprefix        rack\n10.0.0.0/24   r1\n10.0.1.0/24   r2\n",
            "Subnet;Rack;Price, net\n10.0.0.0/24;r1;1,5\n10.0.1.0/24;r2;2,5\n",
            "| prefix | rack |\n| 10.0.0.0/24 | r1 |\n| 10.0.1.0/24 | r2 |\n",
            "#prefix,rack\n10.0.0.0/24,r1\n10.0.1.0/24,r2\n",
        ] {
            assert_eq!(names(text), names("prefix,rack\n10.0.0.0/24,r1\n10.0.1.0/24,r2\n"), "{text}");
        }
    }

    #[test]
    fn what_is_ambiguous_is_refused_with_its_line() {
        for (text, cause) in [
            ("192.0.2.1,gpu", "no header"),
            ("ip,host,host\n", "two columns"),
            ("ip,host\r\n\r\n192.0.2.300,gpu", "line 3: \"192.0.2.300\""),
            ("ip,host\n192.0.2.1,a\n192.0.2.1,b", "line 3: 192.0.2.1/32 is called both"),
            ("ip,host\n192.0.2.1,a,b", "more cells"),
            ("ip,host\n192.0.2.1,\"a\n192.0.2.2,b", "open quote"),
            (&format!("ip,host\n192.0.2.1,{}", "x".repeat(254)), "past 253"),
        ] {
            let error = Names::parse(text).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn names_hold_no_escape_sequences() {
        let names = names("ip,host\n192.0.2.1,\"a\x1b[2J\nb\u{202e}\"");
        assert_eq!(names.get("192.0.2.1".parse().unwrap()).unwrap().host, Some("a\u{fffd}[2J b\u{fffd}"));
    }
}
