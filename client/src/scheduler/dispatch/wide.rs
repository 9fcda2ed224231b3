//! Hands out the *wide* tasks: those that take several nodes, or all of one.
//!
//! A wide task is given all of its nodes in one step, and only when each has room, so it never holds
//! some while it waits for others. The first that has to wait *gathers*: it claims the nodes that will
//! have room soonest. Later tasks, wide or not, get the claimed room only if their time limits end
//! before it is needed. This is EASY backfilling. Further tasks gather only if a lower priority would
//! otherwise overtake them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hqt_core::ids::NodeId;
use hqt_core::ranks::{NodeRanks, Part};
use hqt_core::size::Holding;

use super::admission::Admission;
use super::parts::Parts;
use super::survey::{Lineup, Survey};
use crate::scheduler::class::{ClassId, Role};
use crate::scheduler::effect::{Effect, Pick};
use crate::scheduler::gatherings::Gathering;
use crate::scheduler::ready::{Place, Ticket};
use crate::scheduler::teams::Team;

/// A gathering task chooses its nodes again this often, since that looks at every running task.
const CHOICE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a node may take to find places for a part for which it seemed to have room.
const PLACING_TIMEOUT: Duration = Duration::from_secs(5);

/// The first wide task that can start or may gather, other than those that have `had_their_turn`.
pub fn next(
    had_their_turn: &BTreeSet<Place>,
    parts: &Parts<'_>,
    admission: &Admission<'_>,
) -> Option<Place> {
    let ready = parts.tasks.ready();
    let mut places = ready.heads_with_ranks(parts.licences);
    places.extend(parts.gatherings.iter().map(|gathering| gathering.place));
    places.retain(|place| !had_their_turn.contains(place));
    if places.is_empty() {
        return None;
    }
    places.sort_unstable();

    let survey = Survey::new(parts, admission);
    let any_node = survey.nodes().next()?;
    places.into_iter().find(|&place| {
        if parts.gatherings.get(place).is_some() {
            return survey.free_nodes(place, parts).is_some();
        }
        survey.is_wide(&ready.classes()[place.class()])
            && !ready.would_starve_another(place, any_node, parts.licences)
            && (may_gather(place, parts) || survey.free_nodes(place, parts).is_some())
    })
}

/// Starts the task at `place`, or has it gather. Returns false if neither can be done now.
pub fn serve(place: Place, parts: &mut Parts<'_>, admission: &Admission<'_>) -> bool {
    let survey = Survey::new(parts, admission);
    let is_gathering = parts.gatherings.get(place).is_some();
    // Earlier tasks have had their turn since the task was picked, and may have taken its licences.
    let licences = &parts.tasks.classes()[place.class()].licences;
    if !is_gathering && parts.licences.how_many_fit(licences) == 0 {
        return false;
    }
    if let Some(lineup) = survey.free_nodes(place, parts) {
        let ticket = match parts.lift_gathering(place) {
            Some(gathering) => Some(gathering.ticket),
            None => parts.take_with_licences(place.class(), 1).pop(),
        };
        if let Some(ticket) = ticket {
            start(ticket, &lineup, parts, admission.now);
        }
        return true;
    }
    if is_gathering || !may_gather(place, parts) || !survey.is_next(place, parts) {
        return false;
    }
    let Some((lineup, start_by)) = survey.soonest_nodes(place, None, parts) else {
        return false;
    };
    if let Some(ticket) = parts.take_with_licences(place.class(), 1).pop() {
        gather(ticket, &lineup, start_by, parts, admission.now);
    }
    true
}

fn may_gather(place: Place, parts: &Parts<'_>) -> bool {
    let classes = parts.tasks.classes();
    let is_rival = |other: &Gathering| {
        other.place.priority() >= place.priority()
            && classes[other.ticket.class].lane() == classes[place.class()].lane()
    };
    !parts.gatherings.iter().any(is_rival)
        || parts.tasks.ready().lowest_priority() < Some(place.priority())
}

/// The class of each node's part.
fn parts_of(ticket: &Ticket, lineup: &Lineup, parts: &mut Parts<'_>) -> BTreeMap<NodeId, ClassId> {
    let mut classes = BTreeMap::new();
    for &(id, ranks) in lineup {
        let role = if classes.is_empty() {
            Role::Lead
        } else {
            Role::Follower
        };
        if let Some(node) = parts.nodes.get(id) {
            let class = parts.tasks.classes()[ticket.class].part(role, ranks, &node.capacity());
            classes.insert(id, parts.tasks.intern(class));
        }
    }
    classes
}

fn gather(
    ticket: Ticket,
    lineup: &Lineup,
    start_by: Option<Duration>,
    parts: &mut Parts<'_>,
    now: Duration,
) {
    let nodes = parts_of(&ticket, lineup, parts);
    parts.cancel_gatherings(|lower, _| lower.nodes.keys().any(|node| nodes.contains_key(node)));
    let time = parts.tasks.classes()[ticket.class].demand.time;
    for &id in nodes.keys() {
        parts.nodes.mark_changed(id);
        if let Some(moment) = parts.nodes.get(id).and_then(|node| node.too_late_for(time)) {
            parts.nodes.set_timer(id, moment);
        }
    }
    parts.gatherings.insert(Gathering {
        ticket,
        place: ticket.place(parts.tasks.classes()),
        nodes,
        start_by,
        chosen_at: now,
    });
}

fn start(ticket: Ticket, lineup: &Lineup, parts: &mut Parts<'_>, now: Duration) {
    let part_classes = parts_of(&ticket, lineup, parts);
    let (attempt, pick) = parts.tasks.next_attempt(&ticket);
    let size = parts.tasks.classes()[ticket.class].size;
    let mut holdings = Vec::new();
    let mut picks = Vec::new();
    for &(id, ranks) in lineup {
        let (Some(node), Some(&class)) = (parts.nodes.change(id), part_classes.get(&id)) else {
            continue;
        };
        node.hold(attempt, ticket.in_class(class), now);
        let need = size.each_on(&node.capacity());
        holdings.push(Holding {
            node: node.name().to_owned(),
            ranks,
            resources: need.times(ranks),
        });
        let part = (lineup.len() > 1).then(|| {
            Box::new(Part {
                ranks,
                nodes: Vec::new(),
            })
        });
        picks.push((
            id,
            Pick {
                need,
                part,
                ..pick.clone()
            },
        ));
        parts.nodes.note_held(id);
    }
    if let Some((
        _,
        Pick {
            part: Some(leads), ..
        },
    )) = picks.first_mut()
    {
        let name = |holding: &Holding| NodeRanks {
            node: holding.node.clone(),
            ranks: holding.ranks,
        };
        leads.nodes = holdings.iter().map(name).collect();
    }
    let nodes: Vec<NodeId> = picks.iter().map(|(id, _)| *id).collect();
    parts
        .teams
        .insert(Team::new(attempt, ticket, &nodes, holdings, now));
    for (id, pick) in picks {
        parts.effects.push(Effect::Assign(id, vec![pick]));
    }
}

/// Has each gathering task choose its nodes again, if one of them is of no use or it is time to.
pub fn review_gatherings(parts: &mut Parts<'_>, admission: &Admission<'_>) {
    let is_outdated = |gathering: &&Gathering| {
        let class = &parts.tasks.classes()[gathering.ticket.class];
        let is_of_use = |&id: &NodeId| {
            let seeker = parts
                .nodes
                .get(id)
                .and_then(|node| admission.admit(id, node));
            seeker.is_some_and(|seeker| seeker.could_join(class))
        };
        admission.now >= gathering.chosen_at + CHOICE_INTERVAL
            || !gathering.nodes.keys().all(is_of_use)
    };
    let outdated = parts.gatherings.iter().filter(is_outdated);
    for place in Vec::from_iter(outdated.map(|gathering| gathering.place)) {
        let Some(before) = parts.lift_gathering(place) else {
            continue;
        };
        match Survey::new(parts, admission).soonest_nodes(place, Some(&before), parts) {
            Some((lineup, start_by)) => {
                gather(before.ticket, &lineup, start_by, parts, admission.now)
            }
            None => parts.give_back(before.ticket),
        }
    }
}

/// A node knows more than the scheduler, as of its NUMA nodes, and may find no place for a part. Two
/// tasks could then wait for each other's places. So all but the oldest of them are called off.
pub fn review_forming(parts: &mut Parts<'_>, now: Duration) {
    let Some(moment) = now.checked_sub(PLACING_TIMEOUT) else {
        return;
    };
    let mut unplaced = Vec::new();
    for (task, team) in parts.teams.forming_since(moment) {
        let mut held = team
            .active_nodes()
            .filter_map(|id| parts.nodes.get(id)?.held(task));
        if held.any(|held| held.state.is_unstarted()) {
            unplaced.push(task);
        }
    }
    for task in unplaced.into_iter().skip(1) {
        parts.teams.call_off(task, parts.effects);
    }
}
