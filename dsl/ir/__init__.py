"""The intermediate representation: scalar statements under structured control flow."""
