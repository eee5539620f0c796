//! The suite's file, and the choice of workloads from it.

use std::collections::BTreeMap;
use std::io;
use toml::Table;

/// The shell command that makes each generated file.
pub type Recipes = BTreeMap<String, String>;

pub struct Workload {
    pub group: String,
    pub name: String,
    /// The program and its arguments; never empty.
    pub words: Vec<String>,
}

impl Workload {
    pub fn measures_memory(&self) -> bool {
        self.group == "memory"
    }

    /// It takes the engine's command as arguments, and prints its cost as the last line of stderr.
    pub fn is_attached_to(&self) -> bool {
        self.group == "attach"
    }
}

#[derive(Default)]
pub struct Suite {
    pub recipes: Recipes,
    workloads: Vec<Workload>,
}

impl Suite {
    pub fn parse(text: &str) -> io::Result<Self> {
        let mut suite = Self::default();
        for (group, entries) in text.parse::<Table>().map_err(io::Error::other)? {
            for (name, command) in entries.try_into::<Table>().map_err(io::Error::other)? {
                let bad = || io::Error::other(format!("{group}.{name} is not a command"));
                let command = command.as_str().ok_or_else(bad)?;
                if group == "prepare" {
                    suite.recipes.insert(name, command.into());
                } else {
                    let words =
                        shlex::split(command).filter(|all| !all.is_empty()).ok_or_else(bad)?;
                    suite.workloads.push(Workload { group: group.clone(), name, words });
                }
            }
        }
        Ok(suite)
    }

    pub fn select(&self, groups: &[String], names: &[String]) -> io::Result<Vec<&Workload>> {
        let in_groups =
            choose(self.workloads.iter().collect(), groups, "group", |each| &each.group)?;
        choose(in_groups, names, "workload", |each| &each.name)
    }
}

/// Keeps the items with a wanted name, or all if none is wanted. An unknown name is an error.
pub fn choose<T>(
    mut items: Vec<T>,
    wanted: &[String],
    kind: &str,
    name_of: impl Fn(&T) -> &str,
) -> io::Result<Vec<T>> {
    let mut known: Vec<&str> = items.iter().map(&name_of).collect();
    known.dedup();
    if let Some(name) = wanted.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(io::Error::other(format!("no {kind} {name} among: {}", known.join(", "))));
    }
    items.retain(|item| wanted.is_empty() || wanted.iter().any(|name| name == name_of(item)));
    Ok(items)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str =
        "prepare = { x = 'touch x' }\nlong = { b = 'b', a = 'a \"1 2\"' }\nbrief = { c = 'c' }";

    fn selected(groups: &[&str], names: &[&str]) -> Result<String, String> {
        let owned = |words: &[&str]| words.iter().map(|word| word.to_string()).collect::<Vec<_>>();
        let suite = Suite::parse(SAMPLE).unwrap();
        let chosen =
            suite.select(&owned(groups), &owned(names)).map_err(|error| error.to_string())?;
        Ok(chosen.iter().map(|workload| &*workload.name).collect())
    }

    #[test]
    fn commands_are_split_as_a_shell_would() {
        let suite = Suite::parse(SAMPLE).unwrap();
        assert_eq!(suite.workloads[1].words, ["a", "1 2"]);
        assert_eq!(suite.recipes["x"], "touch x");
    }

    #[test]
    fn malformed_suites_are_errors() {
        for text in ["g = 1", "g = { a = 1 }", "g = { a = '' }", "g = { a = '\"' }", "["] {
            assert!(Suite::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn selection_keeps_the_files_order() {
        assert_eq!(selected(&[], &[]).unwrap(), "bac");
        assert_eq!(selected(&["long"], &[]).unwrap(), "ba");
        assert_eq!(selected(&[], &["c", "a"]).unwrap(), "ac");
    }

    #[test]
    fn an_unknown_name_lists_the_known() {
        assert_eq!(selected(&["x"], &[]).unwrap_err(), "no group x among: long, brief");
        assert_eq!(selected(&["long"], &["c"]).unwrap_err(), "no workload c among: b, a");
    }

    #[test]
    fn the_projects_suite_has_its_groups() {
        let suite = Suite::parse(include_str!("../../../bench/suite.toml")).unwrap();
        let groups = [
            "steady", "i386", "managed", "short", "kernel", "calls", "scaling", "attach", "memory",
        ]
        .map(String::from);
        assert_eq!(suite.select(&groups, &[]).unwrap().len(), suite.workloads.len());
    }
}
