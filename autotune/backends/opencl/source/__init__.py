"""The text that a driver gets: each kernel with its constants put in, and only the code that it then reaches.

On a phone, compiling is most of a tune and of a first start, and an application carries the source.
"""
