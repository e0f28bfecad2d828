package main

// mutant replaces old, which stands once in file, with new. One of the tests of pkg
// that match the pattern tests must then fail. Flags for the test may follow pkg.
type mutant struct{ name, file, old, new, pkg, tests string }

var mutants []mutant

// add is how the file of each area adds its mutants.
func add(more []mutant) int {
	mutants = append(mutants, more...)
	return len(mutants)
}
