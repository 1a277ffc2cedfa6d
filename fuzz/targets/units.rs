//! Sizes, counts, rates and times: what is accepted is usable, and what is printed reads back.
#![no_main]

use blockplan_sim::units::*;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(bytes) = parse_size(text) {
        assert_eq!(parse_size(&format_exact_size(bytes)).ok(), Some(bytes));
        format_size(bytes);
    }
    if let Ok(count) = parse_count(text) {
        assert_eq!(parse_count(&format_count(count)).ok(), Some(count));
    }
    if let Ok(rate) = parse_rate(text) {
        assert!(rate.is_finite() && rate > 0.0, "{rate}");
        format_rate(rate);
    }
    if let Ok(seconds) = parse_seconds(text) {
        assert!(seconds.is_finite() && seconds >= 0.0, "{seconds}");
        format_seconds(seconds);
    }
});
