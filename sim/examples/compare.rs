//! The simulator as a library: `cargo run --example compare`.

use blockplan_sim::{InputError, Scenario};

const SCENARIO: &str = r#"
    table = { rows = 25_000_000, row_length = 1300 }
    cluster = { nodes = 15 }
    strategy = [{ copy_rule = "ring" }, { copy_rule = "spread" }]
    case = [{ fail = [{ node = 3 }] }]
"#;

fn main() -> Result<(), InputError> {
    let scenario = Scenario::parse(SCENARIO)?;
    for plan in scenario.plans()? {
        let layout = plan.layout();
        println!(
            "{}: {} blocks, {} bytes of padding",
            plan.strategy().name,
            layout.blocks(),
            layout.padding_bytes()
        );
        for result in scenario.simulate(&plan, &scenario.cases)? {
            match result.read_seconds {
                Some(read) => println!("  {}: read in {:.2} s", result.case, read.mean),
                None => println!("  {}: {} blocks lost", result.case, result.lost_blocks),
            }
        }
    }
    Ok(())
}
