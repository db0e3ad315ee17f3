//! Turns what a node or a client logs into events.

use super::record::Event;

pub fn read_log_line(line: &str) -> Option<Event> {
    let field = |name| line.split(' ').find_map(|word| word.strip_prefix(name)?.parse().ok());
    Some(match line {
        // Also one in a task whose process lives on.
        _ if line.contains("panicked at") => Event::Crashed { how: line.into() },
        _ if line.contains(" its data is damaged") => Event::FoundDamage,
        _ if line.contains(" repaired") => Event::Repaired,
        _ if line.contains(" started id=") => {
            let is_repairing = line.contains(" is_repairing=true");
            Event::Started { member: field("id=")?, term: field("term=")?, is_repairing }
        }
        _ if line.contains(" voted id=") => {
            Event::Voted { member: field("id=")?, term: field("term=")? }
        }
        _ if line.contains(" leading ") => Event::Leading { term: field("term=")? },
        _ if line.contains(" lost the quorum") => Event::LostQuorum,
        _ if line.contains(" the ledger's state ") => {
            Event::State { index: field("index=")?, digest: field("digest=")? }
        }
        _ if line.contains(" saved a snapshot ") => Event::SavedSnapshot,
        _ if line.contains(" sending a snapshot ") => Event::SendingSnapshot,
        _ if line.contains(" received a snapshot ") => Event::ReceivedSnapshot,
        _ if line.contains(" joining the scan again ") => {
            Event::LostLease { scan: line.split_once(" scan=")?.1.trim_matches('"').into() }
        }
        _ => return None,
    })
}
