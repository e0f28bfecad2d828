// Package sdktest tests package classify against the SDKs that it knows
// without importing. An SDK that renames a type or changes a message fails
// here, instead of quietly losing its rules.
//
// It is a module of its own, so that these SDKs stay out of users' builds. Its
// clients talk only to stubs on loopback, with static credentials.
package sdktest
