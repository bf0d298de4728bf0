"""Speed, memory and accuracy measurements. docs/performance.md has the commands and the current figures."""
