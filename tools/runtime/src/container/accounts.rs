//! Who an image's user is, by its `/etc/passwd` and `/etc/group`.

/// Linux's `NGROUPS_MAX`.
const MAX_GROUPS: usize = 65536;

#[derive(Debug, PartialEq, Eq)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    /// With `gid`, which a set-group-ID program could otherwise shed.
    pub groups: Vec<u32>,
    pub home: String,
}

/// The name, the id and the further fields of each sound line.
fn entries(file: &str) -> impl Iterator<Item = (&str, u32, Vec<&str>)> {
    file.lines().filter(|line| !line.starts_with('#')).filter_map(|line| {
        let mut fields = line.trim().split(':');
        Some((fields.next()?, id(fields.nth(1)?)?, fields.collect()))
    })
}

/// All ones means "no id" to Linux.
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX && !text.starts_with('+'))
}

/// Finds `USER` or `USER:GROUP`. A number needs no entry, and an empty user is root. Only a user
/// without a given group gets the groups that list it.
pub fn find(who: &str, passwd: &str, group: &str) -> Result<Account, String> {
    let (user, given_group) = who.split_once(':').unwrap_or((who, ""));
    let number = if user.is_empty() { Some(0) } else { id(user) };
    let entry = entries(passwd).find(|&(name, uid, _)| number.map_or(name == user, |it| it == uid));
    let (name, uid, fields) = entry
        .or(number.map(|uid| ("", uid, Vec::new())))
        .ok_or_else(|| format!("the image's /etc/passwd has no user {user:?}"))?;
    let gid = match given_group {
        "" => fields.first().and_then(|gid| id(gid)).unwrap_or(0),
        given => id(given)
            .or_else(|| entries(group).find(|entry| entry.0 == given).map(|entry| entry.1))
            .ok_or_else(|| format!("the image's /etc/group has no group {given:?}"))?,
    };
    let mut groups = vec![gid];
    if given_group.is_empty() && !name.is_empty() {
        let is_member = |list: &&str| list.split(',').any(|member| member == name);
        let listing = entries(group).filter(|entry| entry.2.first().is_some_and(is_member));
        groups.extend(listing.map(|entry| entry.1).take(MAX_GROUPS - 1));
    }
    groups.sort_unstable();
    groups.dedup();
    let home = fields.get(2).filter(|home| !home.is_empty()).unwrap_or(&"/");
    Ok(Account { uid, gid, groups, home: (*home).into() })
}

/// The home directory that the text of an `/etc/passwd` gives a user, or else `/`.
pub fn home_of(uid: u32, passwd: &str) -> String {
    find(&uid.to_string(), passwd, "").map_or("/".into(), |account| account.home)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_are_found_by_name_or_number() {
        let passwd =
            "# note\nbroken\nroot:x:0:0::/root:/bin/sh\nann:x:7:8:Ann:/home/ann:\nbare:x:9";
        let group = "root:x:0:\nstaff:x:50:joann,ann\nown:x:8:ann\nother:x:60:joann\nshort:x:70";
        for (who, uid, gid, groups, home) in [
            ("", 0, 0, &[0][..], "/root"),
            ("ann", 7, 8, &[8, 50], "/home/ann"),
            ("7", 7, 8, &[8, 50], "/home/ann"),
            ("ann:other", 7, 60, &[60], "/home/ann"),
            (":short", 0, 70, &[70], "/root"),
            ("1234", 1234, 0, &[0], "/"),
            ("1234:5", 1234, 5, &[5], "/"),
            ("bare", 9, 0, &[0], "/"),
        ] {
            let expected = Account { uid, gid, groups: groups.into(), home: home.into() };
            assert_eq!(find(who, passwd, group), Ok(expected), "{who}");
        }
        for who in ["bob", "ann:none", "4294967295", "-1", "broken"] {
            assert!(find(who, passwd, group).unwrap_err().contains("has no"), "{who}");
        }
    }
}
