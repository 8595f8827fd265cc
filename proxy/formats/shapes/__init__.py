"""One reader for each way to write a call, under the name that profile files give it."""
