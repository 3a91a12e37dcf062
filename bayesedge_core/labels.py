"""The values of the `label` layer. Compass names refer to the array, north being row 0."""

NO_EDGE = 0
NORTH_WEST = 1
NORTH_EAST = 2
SOUTH_WEST = 3
SOUTH_EAST = 4
HORIZONTAL = 5
VERTICAL = 6
UNDIRECTED = 7
NOT_EVALUATED = 255

NAMES = {
    NO_EDGE: "no_edge",
    NORTH_WEST: "north_west_differs",
    NORTH_EAST: "north_east_differs",
    SOUTH_WEST: "south_west_differs",
    SOUTH_EAST: "south_east_differs",
    HORIZONTAL: "horizontal_edge",
    VERTICAL: "vertical_edge",
    UNDIRECTED: "edge_of_unknown_direction",
}

# Bright on a dark ground, and far apart also for readers who lack any one kind of cone. The two labels of one diagonal
# share a colour.
COLOURS = {
    NO_EDGE: "#1A1A1A",
    NORTH_WEST: "#FE6100",
    NORTH_EAST: "#785EF0",
    SOUTH_WEST: "#785EF0",
    SOUTH_EAST: "#FE6100",
    HORIZONTAL: "#F0E442",
    VERTICAL: "#33BBEE",
    UNDIRECTED: "#FFFFFF",
}
