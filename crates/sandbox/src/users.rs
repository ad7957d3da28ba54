//! Users as the sandbox's own `/etc/passwd` and `/etc/group` define them.

use crate::{Error, Files, User};

const MAX_TABLE_BYTES: u64 = 4 << 20;

/// Reads `NAME`, `UID`, or either with `:GROUP`, as Docker does: a number needs no entry.
pub(crate) fn look_up(files: &Files, wanted: &str) -> Result<User, Error> {
    let text = |bytes: Option<Vec<u8>>| String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned();
    let read = |path| files.try_read(std::path::Path::new(path), MAX_TABLE_BYTES).map(text);
    let (passwd, group_file) = (read("/etc/passwd")?, read("/etc/group")?);
    let (name, group) = wanted.split_once(':').map_or((wanted, None), |(name, group)| (name, Some(group)));
    let number = |text: &str| text.parse::<u32>().ok().filter(|id| *id != u32::MAX);
    let unknown = |name: &str| Error::NoSuchUser(name.into());

    let account = rows(&passwd, 6).find(|row| row[0] == name || row[2] == name);
    let mut user = match &account {
        Some(row) => {
            let (uid, gid) = number(row[2]).zip(number(row[3])).ok_or_else(|| unknown(name))?;
            User { uid, gid, groups: Vec::new(), home: row[5].into() }
        }
        None if name == "root" || name == "0" => User::root(),
        None => User { uid: number(name).ok_or_else(|| unknown(name))?, gid: 0, groups: Vec::new(), home: "/".into() },
    };
    if let Some(group) = group {
        let named = || rows(&group_file, 3).find(|row| row[0] == group).and_then(|row| number(row[2]));
        user.gid = number(group).or_else(named).ok_or_else(|| unknown(group))?;
    } else if let Some(account) = account {
        let member_of = rows(&group_file, 4).filter(|row| row[3].split(',').any(|member| member == account[0]));
        user.groups = member_of.filter_map(|row| number(row[2])).collect();
    }
    if !user.groups.contains(&user.gid) {
        user.groups.insert(0, user.gid);
    }
    Ok(user)
}

fn rows(table: &str, columns: usize) -> impl Iterator<Item = Vec<&str>> {
    table.lines().map(|line| line.split(':').collect::<Vec<_>>()).filter(move |row| row.len() >= columns)
}
