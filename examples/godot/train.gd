# The scene for training: 16 arenas below rlrun's node.
extends Node

const Arena = preload("res://arena.gd")
const Rlrun = preload("res://rlrun.gd")


func _ready():
	var link = Rlrun.new()
	for row in range(4):
		for column in range(4):
			var arena = Arena.new()
			arena.position = Vector2(column, row) * 200
			link.add_child(arena)
	add_child(link)
