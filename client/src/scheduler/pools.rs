//! Run-wide pools, such as licences. `--jobs` is one too, of which every task takes 1.

use hqt_core::workload::group::Spec;

use super::Limits;

/// A pool's index, and how much a task takes of it.
pub type Share = (usize, u32);

#[derive(Clone, Debug)]
struct Pool {
    name: String,
    size: u32,
    in_use: u32,
}

#[derive(Clone, Debug)]
pub struct Pools {
    pools: Vec<Pool>,
    /// Something has been given back since this was last cleared.
    pub has_news: bool,
}

const JOBS: &str = "--jobs";

/// Says what keeps tasks of this kind from ever running under these limits.
pub fn check(spec: &Spec, limits: &Limits) -> Result<(), String> {
    if spec.profile.need.cpus == 0 && limits.jobs.is_none() {
        return Err(
            "with --cpus=0 nothing limits how many tasks run at once; give --jobs=N".to_owned(),
        );
    }
    spec.pools.iter().try_for_each(|(name, amount)| {
        match limits.pools.iter().rfind(|(pool, _)| pool == name) {
            None => Err(format!(
                "there is no pool `{name}`; declare it on the command line with --pool {name}=N"
            )),
            Some((_, size)) if size < amount => Err(format!(
                "a task needs {amount} of the pool `{name}`, which has {size}"
            )),
            Some(_) => Ok(()),
        }
    })
}

impl Pools {
    pub fn new(limits: &Limits) -> Self {
        let declared = limits
            .pools
            .iter()
            .cloned()
            .chain(limits.jobs.map(|jobs| (JOBS.to_owned(), jobs)));
        Self {
            pools: declared
                .map(|(name, size)| Pool {
                    name,
                    size,
                    in_use: 0,
                })
                .collect(),
            has_news: false,
        }
    }

    pub fn shares_of(&self, spec: &Spec) -> Vec<Share> {
        let wanted = spec
            .pools
            .iter()
            .map(|(name, amount)| (name.as_str(), *amount))
            .chain([(JOBS, 1)]);
        wanted
            .filter(|&(_, amount)| amount > 0)
            .filter_map(|(name, amount)| {
                Some((
                    self.pools.iter().rposition(|pool| pool.name == name)?,
                    amount,
                ))
            })
            .collect()
    }

    /// How many more tasks with these shares may run.
    pub fn how_many_fit(&self, shares: &[Share]) -> u32 {
        shares
            .iter()
            .map(|&(pool, amount)| {
                self.pools[pool]
                    .size
                    .saturating_sub(self.pools[pool].in_use)
                    / amount
            })
            .min()
            .unwrap_or(u32::MAX)
    }

    /// Whether a task with these shares would fit if nothing else ran.
    pub fn could_hold(&self, shares: &[Share]) -> bool {
        shares
            .iter()
            .all(|&(pool, amount)| amount <= self.pools[pool].size)
    }

    pub fn take(&mut self, shares: &[Share], tasks: u32) {
        shares
            .iter()
            .for_each(|&(pool, amount)| self.pools[pool].in_use += amount * tasks);
    }

    pub fn give_back(&mut self, shares: &[Share]) {
        shares
            .iter()
            .for_each(|&(pool, amount)| self.pools[pool].in_use -= amount);
        self.has_news |= !shares.is_empty();
    }

    pub fn usage(&self) -> impl Iterator<Item = (&str, u32, u32)> {
        self.pools
            .iter()
            .map(|pool| (pool.name.as_str(), pool.size, pool.in_use))
    }
}
