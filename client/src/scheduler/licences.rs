//! Run-wide counts that tasks draw on, as Slurm jobs draw on licences.
//!
//! Users declare one with `--pool` and ask for it with `--resource`. `--jobs` is a licence too, of
//! which every task takes 1.

use hqt_core::workload::group::Spec;
use serde::{Deserialize, Serialize};

/// The name under which `--jobs` is shown among the licences.
const JOBS: &str = "--jobs";

/// The run-wide options that bear on scheduling.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Limits {
    pub jobs: Option<u32>,
    /// The name and size of each `--pool`. Of two with one name, the later counts.
    pub pools: Vec<(String, u32)>,
    pub max_fails: Option<u32>,
    /// `--trust-nodes`: no failure is put down to its node.
    #[serde(default)]
    pub trusts_nodes: bool,
}

/// What keeps a task from ever running under the run's [`Limits`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LimitError {
    #[error("with --cpus=0 nothing limits how many tasks run at once; give --jobs=N")]
    Unlimited,
    #[error("there is no pool `{name}`; declare it on the command line with --pool {name}=N")]
    Undeclared { name: String },
    #[error("a task needs {amount} of the pool `{name}`, which has {size}")]
    TooFew {
        name: String,
        amount: u32,
        size: u32,
    },
}

/// Checks that tasks with this `spec` could ever get their licences.
pub fn check(spec: &Spec, limits: &Limits) -> Result<(), LimitError> {
    if spec.profile.need.cpus == 0 && limits.jobs.is_none() {
        return Err(LimitError::Unlimited);
    }
    for (name, amount) in &spec.pools {
        let declared = limits.pools.iter().rfind(|(other, _)| other == name);
        match declared {
            None => return Err(LimitError::Undeclared { name: name.clone() }),
            Some((_, size)) if size < amount => {
                return Err(LimitError::TooFew {
                    name: name.clone(),
                    amount: *amount,
                    size: *size,
                });
            }
            Some(_) => {}
        }
    }
    Ok(())
}

/// How much of one licence a task takes. The amount is never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    licence: usize,
    amount: u32,
}

impl Request {
    pub fn is_for_several(&self) -> bool {
        self.amount > 1
    }

    pub fn is_for_same_licence(&self, other: &Self) -> bool {
        self.licence == other.licence
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Licence {
    pub name: String,
    pub size: u32,
    pub in_use: u32,
}

/// A task holds its licences from the moment it is given a node until its process exits.
#[derive(Clone, Debug)]
pub struct Licences {
    licences: Vec<Licence>,
    was_given_back: bool,
}

impl Licences {
    pub fn new(limits: &Limits) -> Self {
        let jobs = limits.jobs.map(|jobs| (JOBS.to_owned(), jobs));
        let declared = limits.pools.iter().cloned().chain(jobs);
        Self {
            licences: declared
                .map(|(name, size)| Licence {
                    name,
                    size,
                    in_use: 0,
                })
                .collect(),
            was_given_back: false,
        }
    }

    pub fn all(&self) -> &[Licence] {
        &self.licences
    }

    /// As [`Self::requests_of`], for a new group. An array's `%N` is a licence of its own, without a name.
    pub fn admit(&mut self, spec: &Spec) -> Vec<Request> {
        let mut requests = self.requests_of(spec);
        if let Some(size) = spec.profile.job.as_ref().and_then(|job| job.throttle)
            && size < spec.sweep.count()
        {
            requests.push(Request {
                licence: self.licences.len(),
                amount: 1,
            });
            self.licences.push(Licence {
                name: String::new(),
                size,
                in_use: 0,
            });
        }
        requests
    }

    /// What a task with this `spec` takes. A licence that is not declared is left out.
    pub fn requests_of(&self, spec: &Spec) -> Vec<Request> {
        let named = spec
            .pools
            .iter()
            .map(|(name, amount)| (name.as_str(), *amount));

        let mut requests = Vec::new();
        for (name, amount) in named.chain([(JOBS, 1)]) {
            let licence = self
                .licences
                .iter()
                .rposition(|licence| licence.name == name);
            if let Some(licence) = licence
                && amount > 0
            {
                requests.push(Request { licence, amount });
            }
        }
        requests
    }

    /// How many more tasks with these `requests` may run.
    pub fn how_many_fit(&self, requests: &[Request]) -> u32 {
        let fit = |request: &Request| {
            let licence = &self.licences[request.licence];
            licence.size.saturating_sub(licence.in_use) / request.amount
        };
        requests.iter().map(fit).min().unwrap_or(u32::MAX)
    }

    pub fn is_short_of(&self, request: &Request) -> bool {
        self.how_many_fit(&[*request]) == 0
    }

    /// Whether a task with these `requests` would fit if nothing else ran.
    pub fn could_ever_grant(&self, requests: &[Request]) -> bool {
        requests
            .iter()
            .all(|request| request.amount <= self.licences[request.licence].size)
    }

    pub fn take(&mut self, requests: &[Request], tasks: u32) {
        for request in requests {
            self.licences[request.licence].in_use += request.amount * tasks;
        }
    }

    pub fn give_back(&mut self, requests: &[Request]) {
        for request in requests {
            self.licences[request.licence].in_use -= request.amount;
            self.was_given_back = true;
        }
    }

    /// Whether a licence has been given back since the last call.
    pub fn take_was_given_back(&mut self) -> bool {
        std::mem::take(&mut self.was_given_back)
    }
}
