//! Hosts as a user asks for them. Letter case never matters.

use std::sync::Arc;

use ipnet::IpNet;
use rocetap_wire::Endpoint;

use super::{Group, Name, Names};
use crate::Prefix;

#[derive(Clone)]
enum Test {
    Within(IpNet),
    Member(Group, String),
    /// A server, and one of its NICs.
    Nic(String, String),
    /// In lower case.
    Part(String),
}

#[derive(Clone)]
pub struct HostFilter(Test, Arc<Names>);

fn is_same(one: &str, other: &str) -> bool {
    one.chars().flat_map(char::to_lowercase).eq(other.chars().flat_map(char::to_lowercase))
}

impl HostFilter {
    /// An address, a LID, a GUID or a prefix; a server, or the label of one NIC; or a group, as `rail:3` or by a name that only
    /// one kind of group has.
    pub fn host(text: &str, names: &Arc<Names>) -> Result<Self, String> {
        let text = text.trim();
        let prefix = text.parse().ok().map(|Prefix(net)| Test::Within(net));
        let test = prefix.or_else(|| names.member(Group::Server, text)).or_else(|| names.nic(text));
        Ok(Self(test.map_or_else(|| names.group(text), Ok)?, names.clone()))
    }

    pub fn job(text: &str, names: &Arc<Names>) -> Result<Self, String> {
        Ok(Self(names.known_member(Group::Job, text.trim())?, names.clone()))
    }

    /// A prefix, a group as `rail:3`, or any part of an address, a label or a name. A whole address is that alone.
    pub fn search(text: &str, names: &Arc<Names>) -> Self {
        let test = match (text.parse(), Group::split(text)) {
            (Ok(Prefix(net)), _) => Test::Within(net),
            (_, Some((group, name))) => Test::Member(group, name.to_owned()),
            _ => Test::Part(text.trim().to_lowercase()),
        };
        Self(test, names.clone())
    }

    /// Where it is an address or a prefix.
    pub fn prefix(&self) -> Option<IpNet> {
        if let Test::Within(net) = self.0 { Some(net) } else { None }
    }

    /// Where it is a job.
    pub fn job_name(&self) -> Option<&str> {
        if let Test::Member(Group::Job, name) = &self.0 { Some(name) } else { None }
    }

    pub fn picks(&self, address: Endpoint) -> bool {
        match self.0 {
            Test::Within(net) => self.1.is_within(address, net),
            _ => self.picks_named(address, self.1.get(address).unwrap_or_default()),
        }
    }

    pub(super) fn picks_named(&self, address: Endpoint, name: Name) -> bool {
        let is = |part: Option<&str>, wanted| part.is_some_and(|part| is_same(part, wanted));
        match &self.0 {
            Test::Within(net) => self.1.is_within(address, *net),
            Test::Member(group, wanted) => is(name.part(group.column()), wanted),
            Test::Nic(host, nic) => is(name.host, host) && is(name.nic, nic),
            Test::Part(part) => {
                let (label, address) = (self.1.label(address), address.to_string());
                let texts = name.parts().into_iter().chain([label.as_deref(), Some(&address)]);
                texts.flatten().any(|text| text.to_lowercase().contains(part))
            }
        }
    }
}

impl Names {
    fn member(&self, group: Group, name: &str) -> Option<Test> {
        let mut known =
            self.by_prefix.values().filter_map(|fields| fields[group.column() as usize].as_deref());
        known.any(|known| is_same(known, name)).then(|| Test::Member(group, name.to_owned()))
    }

    fn known_member(&self, group: Group, name: &str) -> Result<Test, String> {
        self.member(group, name)
            .ok_or_else(|| format!("there is no {} {name:?} in the names file", group.word()))
    }

    /// Both the server's name and the NIC's may hold a slash.
    fn nic(&self, label: &str) -> Option<Test> {
        label.match_indices('/').find_map(|(at, _)| {
            let (host, nic) = (&label[..at], &label[at + 1..]);
            if let Ok(address) = nic.parse::<Endpoint>() {
                return is_same(self.get(address)?.host?, host).then(|| Test::Within(address.ip().into()));
            }
            let mut servers = self.servers.iter().filter(|(known, _)| is_same(known, host));
            let is_known = servers.any(|(_, server)| server.nics().any(|known| is_same(known, nic)));
            is_known.then(|| Test::Nic(host.to_owned(), nic.to_owned()))
        })
    }

    fn group(&self, text: &str) -> Result<Test, String> {
        if let Some((group, name)) = Group::split(text) {
            return self.known_member(group, name);
        }
        let mut found =
            Group::ALL.into_iter().filter_map(|group| Some((group.word(), self.member(group, text)?)));
        match (found.next(), found.next()) {
            (Some((_, test)), None) => Ok(test),
            (Some((one, _)), Some((other, _))) => {
                Err(format!("{text:?} is both a {one} and a {other}: write {one}:{text} or {other}:{text}"))
            }
            (None, _) => Err(format!(
                "{text:?} is no address, prefix such as 10.0.0.0/24, LID such as lid:5, GUID, or host, NIC, job, \
                 rail, switch or rack in the names file"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names() -> Arc<Names> {
        let text = "address,host,nic,rail,switch,rack,job\n10.0.0.1,gpu-1,mlx5_0,0,leaf-0,1,llm\n\
            10.0.0.2,gpu-1,mlx5_1,1,leaf-1,1,llm\n10.0.0.3,gpu-10,,0,leaf-0,2,gpu-1\n10.0.0.4,gpu-10,a/b,10,,2,\n";
        Arc::new(Names::parse(text).unwrap())
    }

    fn picked(filter: &HostFilter) -> Vec<u8> {
        (1..=5).filter(|&last| filter.picks(Endpoint::v4([10, 0, 0, last]))).collect()
    }

    #[test]
    fn a_server_a_nic_and_each_kind_of_group_can_be_named() {
        for (text, expected) in [
            ("10.0.0.4/31", &[4, 5][..]),
            (" GPU-1 ", &[1, 2]),
            ("gpu-1/MLX5_1", &[2]),
            ("gpu-10/10.0.0.3", &[3]),
            ("gpu-10/a/b", &[4]),
            ("llm", &[1, 2]),
            ("job:gpu-1", &[3]),
            ("Rail: 1", &[2]),
            ("leaf-0", &[1, 3]),
            ("rack:2", &[3, 4]),
        ] {
            assert_eq!(picked(&HostFilter::host(text, &names()).unwrap()), expected, "{text}");
        }
    }

    #[test]
    fn an_unknown_or_ambiguous_name_is_refused() {
        for (text, cause) in [
            ("gpu", "\"gpu\" is no address"),
            ("gpu-1/mlx5_7", "is no address"),
            ("gpu-1/10.0.0.3", "is no address"),
            ("rail:7", "no rail \"7\""),
            ("1", "write rail:1 or rack:1"),
        ] {
            let error = HostFilter::host(text, &names()).err().unwrap();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_search_takes_a_part_of_a_label_but_a_group_whole() {
        for (text, expected) in
            [("1/mlx", &[1, 2][..]), ("leaf", &[1, 2, 3]), ("rail:1", &[2]), ("job:l", &[])]
        {
            assert_eq!(picked(&HostFilter::search(text, &names())), expected, "{text}");
        }
    }
}
